#include "services/gateway/api/ollama/wording.h"

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "services/gateway/api/chat.h"
#include "services/gateway/api/openai/logprobs.h"

namespace larder::gateway::ollama {
namespace {

using api::Choices;
using api::quote;
using generation::End;
using generation::Piece;
using Kind = Piece::Kind;

// Up to the value of the answer's text.
std::string opening_members(const Form& form) {
  using namespace std::chrono;
  const auto now = system_clock::now();
  return fmt::format(
      R"({{"model":{},"created_at":"{:%FT%T}.{:06}Z",{})", quote(form.model),
      fmt::gmtime(system_clock::to_time_t(now)),
      duration_cast<microseconds>(now.time_since_epoch()).count() % 1'000'000,
      form.is_chat ? R"("message":{"role":"assistant","content":)" : R"("response":)");
}

std::string closing_members(const End& end) {
  const auto ns = [](double ms) { return static_cast<std::int64_t>(ms * 1e6); };
  return fmt::format(
      R"(,"done":true,"done_reason":"{}","total_duration":{},"prompt_eval_count":{},)"
      R"("prompt_eval_duration":{},"eval_count":{},"eval_duration":{})",
      end.reason == wire::Finish::kLength ? "length" : "stop", ns(end.prompt_ms + end.answer_ms),
      end.prompt_tokens, ns(end.prompt_ms), end.answer_tokens, ns(end.answer_ms));
}

class LineWording final : public api::Wording {
 public:
  LineWording(const generation::Model& model, Form form) : model_(model), form_(std::move(form)) {}

  api::Document whole(const Choices& choices) override {
    const generation::Generation& answer = choices.front();
    if (form_.context) {
      for (const generation::Token& token : answer.tokens()) form_.context->push_back(token.id);
    }
    return word(answer.pieces(), finish_calls(answer.pieces(), true), answer.tokens(),
                answer.end());
  }

  std::string opening(const Choices& /*choices*/) override { return {}; }

  // What was held back until the end has a line of its own, since some clients take only the
  // counts from the last.
  std::string event(const Choices& /*choices*/, std::size_t /*index*/,
                    const generation::Event& event) override {
    const chat::Pieces& given = api::pieces_of(event);
    const std::deque<Piece> pieces(given.begin(), given.end());
    std::deque<generation::Token> tokens;
    if (const auto* token = std::get_if<generation::Token>(&event)) {
      if (form_.context) form_.context->push_back(token->id);
      if (form_.logprobs) tokens.push_back(*token);
    }
    const std::string calls = finish_calls(pieces, std::holds_alternative<End>(event));
    if (calls.empty() && tokens.empty() && !has(pieces, Kind::kText) &&
        !has(pieces, Kind::kReasoning))
      return {};
    return word(pieces, calls, tokens, nullptr).take_all() + "\n";
  }

  std::string closing(const Choices& choices) override {
    const std::deque<Piece> no_pieces;
    const std::deque<generation::Token> no_tokens;
    return word(no_pieces, "", no_tokens, choices.front().end()).take_all() + "\n";
  }

  std::string failure(const generation::RequestError& error) override {
    return error_json(error) + "\n";
  }

  std::string stream_type() const override { return "application/x-ndjson"; }
  // Ollama's clients for Python and Go fail on a blank line. A space only starts the next line.
  std::string heartbeat() const override { return " "; }

 private:
  static bool has(const generation::Pieces& pieces, Kind kind) {
    return std::ranges::count(pieces, kind, &Piece::kind) > 0;
  }

  // This protocol gives a call whole, so one that was cut off is left out.
  void finish_call(std::string& calls) {
    const std::optional<Piece> call = std::exchange(call_, std::nullopt);
    const std::string arguments = std::exchange(arguments_, {});
    if (!call || !api::Json::accept(arguments)) return;
    calls += fmt::format(R"({}{{"id":{},"function":{{"index":{},"name":{},"arguments":{}}}}})",
                         calls.empty() ? "" : ",", quote(call->id), calls_++, quote(call->text),
                         api::arguments_object(arguments));
  }

  // The items of "tool_calls" for those that these pieces complete.
  std::string finish_calls(const generation::Pieces& pieces, bool is_last) {
    std::string calls;
    for (const Piece& piece : pieces) {
      if (piece.kind == Kind::kArguments) {
        arguments_ += piece.text;
        continue;
      }
      finish_call(calls);
      if (piece.kind == Kind::kCall) call_ = piece;
    }
    if (is_last) finish_call(calls);
    return calls;
  }

  api::Document word(const generation::Pieces& pieces, const std::string& calls,
                     const generation::Tokens& tokens, const End* end) const {
    api::Document document;
    api::add_joined(document.text(opening_members(form_)), pieces, Kind::kText);
    if (has(pieces, Kind::kReasoning))
      api::add_joined(document.text(R"(,"thinking":)"), pieces, Kind::kReasoning);
    if (!calls.empty()) document.text(fmt::format(R"(,"tool_calls":[{}])", calls));
    if (form_.is_chat) document.text("}");
    if (form_.logprobs && !tokens.empty()) {
      openai::add_probabilities(document.text(R"(,"logprobs":)"),
                                {tokens, *form_.logprobs, model_.tokenizer});
    }
    document.text(end != nullptr ? closing_members(*end) : R"(,"done":false)");
    if (end != nullptr && form_.context) {
      const std::vector<wire::TokenId>& ids = *form_.context;
      document.text(R"(,"context":)").list(ids.size(), [&ids](std::size_t i) {
        return std::to_string(ids[i]);
      });
    }
    document.text("}");
    return document;
  }

  const generation::Model& model_;
  Form form_;
  std::optional<Piece> call_;  // whose arguments are still coming
  std::string arguments_;
  std::size_t calls_ = 0;
};

}  // namespace

std::unique_ptr<api::Wording> make_wording(const generation::Model& model, Form form) {
  return std::make_unique<LineWording>(model, std::move(form));
}

std::string loaded_json(const Form& form) {
  return fmt::format(R"({}""{},"done":true,"done_reason":"load"}})"
                     "\n",
                     opening_members(form), form.is_chat ? "}" : "");
}

std::string error_json(const generation::RequestError& error) {
  return fmt::format(R"({{"error":{}}})", quote(error.what()));
}

}  // namespace larder::gateway::ollama
