#include "services/gateway/api/openai/wording.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <ctime>
#include <utility>

#include "services/gateway/api/openai/errors.h"
#include "services/gateway/api/openai/logprobs.h"

namespace larder::gateway::openai {
namespace {

using api::Choices;
using api::quote;
using generation::End;
using generation::Piece;
using generation::Token;
using Kind = Piece::Kind;

double per_second(double tokens, double ms) { return tokens > 0 && ms > 0 ? 1e3 * tokens / ms : 0; }

// The answer's first token comes out of the prefill, so it does not count towards the decode rate.
std::string timings(const End& end) {
  const std::uint32_t computed = end.prompt_tokens - end.cached_tokens;
  return fmt::format(R"(,"timings":{{"cache_n":{},"prompt_n":{},"prompt_ms":{:.3f},)"
                     R"("prompt_per_second":{:.3f},)"
                     R"("predicted_n":{},"predicted_ms":{:.3f},"predicted_per_second":{:.3f},)"
                     R"("expert_hits":{},"expert_misses":{},"draft_n":{},"draft_n_accepted":{}}})",
                     end.cached_tokens, computed, end.prompt_ms,
                     per_second(computed, end.prompt_ms), end.answer_tokens, end.answer_ms,
                     per_second(end.answer_tokens - 1.0, end.answer_ms), end.expert_hits,
                     end.expert_misses, end.drafts.drafted, end.drafts.accepted);
}

std::string as_event(std::string_view json) { return fmt::format("data: {}\n\n", json); }

// They follow those of the prompt.
generation::Tokens answer_of(const generation::Tokens& tokens) {
  return {std::ranges::partition_point(tokens, &Token::in_prompt), tokens.end()};
}

// The members with which llama.cpp ends a completion, each after a comma.
std::string llama_cpp_ending(const End& end) {
  const char* stop = end.reason == wire::Finish::kLength ? "limit"
                     : end.stop_string.empty()           ? "eos"
                                                         : "word";
  return fmt::format(R"(,"stop_type":"{}","stopping_word":{},"truncated":false,)"
                     R"("tokens_predicted":{},"tokens_evaluated":{},"tokens_cached":{})",
                     stop, quote(end.stop_string), end.answer_tokens, end.prompt_tokens,
                     end.cached_tokens);
}

void add_ids(api::Document& document, const generation::Tokens& tokens) {
  document.list(tokens.size(), [tokens](std::size_t i) { return std::to_string(tokens[i].id); });
}

std::string joined(const chat::Pieces& pieces, Kind kind) {
  std::string text;
  for (const Piece& piece : pieces) {
    if (piece.kind == kind) text += piece.text;
  }
  return text;
}

void add_message(api::Document& document, const generation::Pieces& pieces, const CallForm& calls) {
  const auto has = [&](Kind kind) { return std::ranges::count(pieces, kind, &Piece::kind) > 0; };
  document.text(R"("message":{"role":"assistant","content":)");
  if (has(Kind::kCall) && !has(Kind::kText)) {
    document.text("null");
  } else {
    api::add_joined(document, pieces, Kind::kText);
  }
  if (has(Kind::kReasoning))
    api::add_joined(document.text(R"(,"reasoning_content":)"), pieces, Kind::kReasoning);
  add_calls(document, pieces, calls);
  document.text("}");
}

class CompletionWording final : public api::Wording {
 public:
  CompletionWording(const generation::Model& model, const Form& form, const std::string& id)
      : model_(model), form_(form) {
    const char* chat_object = form.stream ? "chat.completion.chunk" : "chat.completion";
    preamble_ = fmt::format(R"({{"id":"{}-{}","object":"{}","created":{},"model":{},"choices":[)",
                            form.chat ? "chatcmpl" : "cmpl", id,
                            form.chat ? chat_object : "text_completion", std::time(nullptr),
                            quote(model.name));
  }

  api::Document whole(const Choices& choices) override {
    api::Document document;
    document.text(preamble_);
    for (std::size_t i = 0; i < choices.size(); ++i) {
      document.text(fmt::format(R"({}{{"index":{},)", i > 0 ? "," : "", i));
      if (form_.chat) add_message(document, choices[i].pieces(), form_.calls);
      if (!form_.chat)
        api::add_joined(document.text(R"("text":)"), choices[i].pieces(), Kind::kText);
      end_choice(document, choices[i].tokens(), choices[i].end());
    }
    document.text("]");
    const generation::Generation& first = choices.front();
    if (form_.chat) add_scored_prompt(document, first.tokens());
    if (form_.dialect == Dialect::kLlamaCpp) {
      api::add_joined(document.text(R"(,"content":)"), first.pieces(), Kind::kText);
      add_llama_cpp_members(document, 0, first.tokens(), first.end());
    }
    document.text(usage(choices) + timings(*first.end()) + "}");
    return document;
  }

  std::string opening(const Choices& choices) override {
    calls_.resize(choices.size());
    std::string events;
    for (std::size_t i = 0; form_.chat && i < choices.size(); ++i) {
      events += as_event(fmt::format(
          R"({}{{"index":{},"delta":{{"role":"assistant","content":""}},"logprobs":null,"finish_reason":null}}]}})",
          preamble_, i));
    }
    return events;
  }

  std::string event(const Choices& /*choices*/, std::size_t index,
                    const generation::Event& event) override {
    const auto* progress = std::get_if<generation::Progress>(&event);
    const auto* token = std::get_if<Token>(&event);
    const auto* end = std::get_if<End>(&event);
    if (progress != nullptr && !form_.progress) return {};
    if (token != nullptr && token->pieces.empty() && !form_.logprobs && !form_.token_ids) return {};
    std::deque<Token> tokens;
    if (token != nullptr) tokens.push_back(*token);
    api::Document document;
    document.text(fmt::format(R"({}{{"index":{},{})", preamble_, index,
                              delta(api::pieces_of(event), calls_[index])));
    end_choice(document, tokens, end);
    document.text("]");
    if (form_.dialect == Dialect::kLlamaCpp) {
      document.text(R"(,"content":)" + quote(joined(api::pieces_of(event), Kind::kText)));
      add_llama_cpp_members(document, index, tokens, end);
    }
    if (end != nullptr) document.text(timings(*end));
    if (progress != nullptr) {
      document.text(fmt::format(
          R"(,"prompt_progress":{{"total":{},"cache":{},"processed":{},"time_ms":{:.0f})",
          progress->total, progress->cached, progress->processed, progress->elapsed_ms));
      if (progress->seconds_left)
        document.text(fmt::format(R"(,"time_left_ms":{:.0f})", 1e3 * *progress->seconds_left));
      document.text("}");
    }
    return as_event(document.take_all() + "}");
  }

  std::string closing(const Choices& choices) override {
    return (form_.include_usage ? as_event(preamble_ + "]" + usage(choices) + "}") : "") +
           (form_.dialect == Dialect::kOpenAi ? as_event("[DONE]") : "");
  }

  std::string failure(const generation::RequestError& error) override {
    return as_event(error_json(error));
  }

 private:
  std::string delta(const chat::Pieces& pieces, CallStream& stream) const {
    const std::string text = joined(pieces, Kind::kText),
                      reasoning = joined(pieces, Kind::kReasoning);
    if (!form_.chat) return R"("text":)" + quote(text);
    std::string calls = stream.push(pieces, form_.calls);
    std::vector<std::string> members;
    if (!reasoning.empty()) members.push_back(R"("reasoning_content":)" + quote(reasoning));
    if (!text.empty() || (reasoning.empty() && calls.empty()))
      members.push_back(R"("content":)" + quote(text));
    if (!calls.empty()) members.push_back(std::move(calls));
    return fmt::format(R"("delta":{{{}}})", fmt::join(members, ","));
  }

  void end_choice(api::Document& document, const generation::Tokens& tokens, const End* end) const {
    document.text(R"(,"logprobs":)");
    if (form_.logprobs && !(form_.stream && tokens.empty())) {
      (form_.chat ? add_chat_logprobs : add_text_logprobs)(
          document, {form_.echo ? tokens : answer_of(tokens), *form_.logprobs, model_.tokenizer});
    } else {
      document.text("null");
    }
    if (!form_.chat) add_scored_prompt(document, tokens);
    if (form_.token_ids) add_ids(document.text(R"(,"token_ids":)"), answer_of(tokens));
    std::string_view reason = end != nullptr ? end->finish_reason() : "";
    if (reason == "tool_calls" && form_.calls.is_legacy) reason = "function_call";
    document.text(fmt::format(R"(,"finish_reason":{}}})", end != nullptr ? quote(reason) : "null"));
  }

  void add_scored_prompt(api::Document& document, const generation::Tokens& tokens) const {
    if (!form_.prompt_logprobs) return;
    // An echo comes with the first token, which has no score.
    const generation::Tokens scored{tokens.begin() + (form_.echo ? 1 : 0),
                                    answer_of(tokens).begin()};
    add_prompt_logprobs(document.text(R"(,"prompt_logprobs":)"),
                        {scored, *form_.prompt_logprobs, model_.tokenizer});
  }

  // All of llama.cpp's but the text.
  void add_llama_cpp_members(api::Document& document, std::size_t index,
                             const generation::Tokens& tokens, const End* end) const {
    document.text(fmt::format(R"(,"index":{},"stop":{})", index, end != nullptr));
    add_ids(document.text(R"(,"tokens":)"), answer_of(tokens));
    if (form_.logprobs) {
      add_probabilities(document.text(R"(,"completion_probabilities":)"),
                        {answer_of(tokens), *form_.logprobs, model_.tokenizer});
    }
    if (end != nullptr) document.text(llama_cpp_ending(*end));
  }

  // A prompt counts once, however many choices it has.
  std::string usage(const Choices& choices) const {
    std::uint64_t prompt = 0, cached = 0, answer = 0, reasoning = 0;
    for (std::size_t i = 0; i < choices.size(); ++i) {
      const End& end = *choices[i].end();
      prompt += i % form_.choices_each == 0 ? end.prompt_tokens : 0;
      cached += i % form_.choices_each == 0 ? end.cached_tokens : 0;
      answer += end.answer_tokens;
      reasoning += end.reasoning_tokens;
    }
    const std::string details =
        reasoning == 0
            ? ""
            : fmt::format(R"(,"completion_tokens_details":{{"reasoning_tokens":{}}})", reasoning);
    return fmt::format(R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                       R"("prompt_tokens_details":{{"cached_tokens":{}}}{}}})",
                       prompt, answer, prompt + answer, cached, details);
  }

  const generation::Model& model_;
  Form form_;
  std::string preamble_;           // up to the first choice
  std::vector<CallStream> calls_;  // for each choice
};

}  // namespace

std::unique_ptr<api::Wording> make_wording(const generation::Model& model, const Form& form,
                                           const std::string& id) {
  return std::make_unique<CompletionWording>(model, form, id);
}

}  // namespace larder::gateway::openai
