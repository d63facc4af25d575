#include "services/gateway/api/anthropic/wording.h"

#include <array>
#include <utility>

#include "services/gateway/chat/json_types.h"

namespace larder::gateway::anthropic {
namespace {

using api::Choices;
using api::quote;
using generation::End;
using generation::Piece;
using Kind = Piece::Kind;

std::string_view error_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

// `members` start with a comma.
std::string as_event(std::string_view type, std::string_view members = {}) {
  return fmt::format("event: {0}\ndata: {{\"type\":\"{0}\"{1}}}\n\n", type, members);
}

// Up to the value of its last member.
std::string block_opening(const Piece& first) {
  if (first.kind == Kind::kText) return R"({"type":"text","text":)";
  if (first.kind == Kind::kReasoning) return R"({"type":"thinking","signature":"","thinking":)";
  return fmt::format(R"({{"type":"tool_use","id":{},"name":{},"input":)", quote(first.id),
                     quote(first.text));
}

std::string stop_members(const End& end) {
  const bool by_string = !end.stop_string.empty() && !end.has_calls;
  const char* reason = end.reason == wire::Finish::kLength ? "max_tokens"
                       : end.has_calls                     ? "tool_use"
                       : by_string                         ? "stop_sequence"
                                                           : "end_turn";
  return fmt::format(R"("stop_reason":"{}","stop_sequence":{})", reason,
                     by_string ? quote(end.stop_string) : "null");
}

std::string usage(const End& end) {
  return fmt::format(R"("usage":{{"input_tokens":{},"cache_creation_input_tokens":0,)"
                     R"("cache_read_input_tokens":{},"output_tokens":{}}})",
                     end.prompt_tokens - end.cached_tokens, end.cached_tokens, end.answer_tokens);
}

class MessageWording final : public api::Wording {
 public:
  MessageWording(const generation::Model& model, const std::string& id)
      : preamble_(fmt::format(
            R"({{"id":"msg_{}","type":"message","role":"assistant","model":{},"content":[)", id,
            quote(model.name))) {}

  api::Document whole(const Choices& choices) override {
    api::Document document;
    document.text(preamble_);
    const char* before = "";
    for (const api::Block& block : api::blocks_of(choices.front().pieces())) {
      document.text(std::exchange(before, ",") + block_opening(block.first));
      if (block.first.kind == Kind::kCall) {
        // This protocol has no way to give arguments that were cut off.
        const std::string input = chat::typed_value(block.text(), chat::kObject | chat::kString);
        document.text(input.starts_with('{') ? input : "{}");
      } else {
        api::add_joined(document, block.body, block.first.kind);
      }
      document.text("}");
    }
    const End& end = *choices.front().end();
    document.text(fmt::format("],{},{}}}", stop_members(end), usage(end)));
    return document;
  }

  std::string opening(const Choices& choices) override {
    return as_event(
        "message_start",
        fmt::format(R"(,"message":{}],"stop_reason":null,"stop_sequence":null,{}}})", preamble_,
                    usage({.prompt_tokens = choices.front().prompt_tokens()})));
  }

  std::string event(const Choices& /*choices*/, std::size_t /*index*/,
                    const generation::Event& event) override {
    // In the order of the kinds.
    constexpr std::array kDeltas{R"("text_delta","text")", R"("thinking_delta","thinking")", "",
                                 R"("input_json_delta","partial_json")"};
    std::string events;
    for (const Piece& piece : api::pieces_of(event)) {
      if (api::starts_block(open_, piece.kind)) {
        events += end_block();
        open_ = piece.kind;
        events +=
            as_event("content_block_start",
                     fmt::format(R"(,"index":{},"content_block":{}{}}})", index_,
                                 block_opening(piece), piece.kind == Kind::kCall ? "{}" : "\"\""));
      }
      if (piece.kind == Kind::kCall) continue;
      events += as_event(
          "content_block_delta",
          fmt::format(R"(,"index":{},"delta":{{"type":{}:{}}})", index_,
                      kDeltas.at(static_cast<std::size_t>(piece.kind)), quote(piece.text)));
    }
    return events;
  }

  std::string closing(const Choices& choices) override {
    const End& end = *choices.front().end();
    return end_block() +
           as_event("message_delta",
                    fmt::format(R"(,"delta":{{{}}},{})", stop_members(end), usage(end))) +
           as_event("message_stop");
  }

  std::string failure(const generation::RequestError& error) override {
    return fmt::format("event: error\ndata: {}\n\n", error_json(error));
  }

  std::string heartbeat() const override { return as_event("ping"); }

  // Claude Code sends its request again after ten minutes of nothing but pings. Any other event
  // renews its timer, and this one may stand anywhere in a stream; the last overwrites it.
  std::string reminder() const override {
    return as_event("message_delta", R"(,"delta":{"stop_reason":null,"stop_sequence":null},)"
                                     R"("usage":{"output_tokens":0})");
  }

 private:
  std::string end_block() {
    return open_ ? as_event("content_block_stop", fmt::format(R"(,"index":{})", index_++)) : "";
  }

  std::string preamble_;  // up to the first block
  std::optional<Kind> open_;
  std::size_t index_ = 0;
};

}  // namespace

std::unique_ptr<api::Wording> make_wording(const generation::Model& model, const std::string& id) {
  return std::make_unique<MessageWording>(model, id);
}

std::string error_json(const generation::RequestError& error) {
  // Claude Code knows by these words that it must shorten the conversation.
  const char* lead = error.code == "context_length_exceeded" ? "prompt is too long: " : "";
  return fmt::format(R"({{"type":"error","error":{{"type":"{}","message":{}}}}})",
                     error_type(error.status), quote(lead + std::string(error.what())));
}

}  // namespace larder::gateway::anthropic
