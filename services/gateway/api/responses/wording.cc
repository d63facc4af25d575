#include "services/gateway/api/responses/wording.h"

#include <fmt/format.h>
#include <ctime>

#include "services/gateway/api/custom_tools.h"
#include "services/gateway/api/openai/errors.h"

namespace larder::gateway::responses {
namespace {

using api::Choices;
using api::quote;
using generation::End;
using generation::Piece;
using Kind = Piece::Kind;

struct ItemType {
  const char* name;
  const char* id_prefix;
  const char* topic;  // of its events; null if it has none
  const char* key;    // of its text
};
constexpr ItemType kMessage{"message", "msg", "output_text", "text"},
    kReasoning{"reasoning", "rs", "reasoning_text", "text"},
    kFunctionCall{"function_call", "fc", "function_call_arguments", "arguments"},
    kCustomCall{"custom_tool_call", "ctc", "custom_tool_call_input", "input"},
    kSearchCall{"tool_search_call", "tsc", nullptr, "arguments"};

std::string part(const ItemType& type, std::string_view text) {
  return fmt::format(R"({{"type":"{}","text":{}{}}})", type.topic, quote(text),
                     &type == &kMessage ? R"(,"annotations":[],"logprobs":[])" : "");
}

const char* status_of(const End& end) {
  return end.reason == wire::Finish::kLength ? "incomplete" : "completed";
}

class ResponseWording final : public api::Wording {
 public:
  ResponseWording(const generation::Model& model, const std::string& id,
                  std::shared_ptr<const Form> form)
      : id_(id),
        form_(std::move(form)),
        preamble_(
            fmt::format(R"({{"id":"resp_{}","object":"response","created_at":{},"model":{},{},)",
                        id, std::time(nullptr), quote(model.name), form_->echoed)) {}

  api::Document whole(const Choices& choices) override {
    if (form_->keep) {
      const std::string list = output(choices, {}).take_all();
      form_->keep("resp_" + id_, response(choices).take_all(), list.substr(1, list.size() - 2));
    }
    return response(choices);
  }

  std::string opening(const Choices& /*choices*/) override {
    const std::string response =
        R"("response":)" + preamble_ + R"("output":[],"status":"in_progress"})";
    std::string events = as_event("created", response);
    return events + as_event("in_progress", response);
  }

  std::string event(const Choices& choices, std::size_t /*index*/,
                    const generation::Event& event) override {
    std::string events;
    if (choices.front().pieces().empty())
      return events;  // or they were dropped, and an error follows
    for (const Piece& piece : api::pieces_of(event)) {
      if (api::starts_block(open_, piece.kind)) {
        events += end_item(choices, "completed");
        events += begin_item(piece);
      }
      if (piece.kind == Kind::kCall || type_->topic == nullptr) continue;
      const std::string delta = type_ == &kCustomCall ? input_.push(piece.text) : piece.text;
      if (delta.empty()) continue;
      events += as_event(type_->topic + std::string(".delta"),
                         fmt::format(R"({},"delta":{}{})", place(), quote(delta), logprobs()));
    }
    return events;
  }

  std::string closing(const Choices& choices) override {
    const char* status = status_of(*choices.front().end());
    const std::string events = end_item(choices, status);
    return events + as_event(status, R"("response":)" + whole(choices).take_all());
  }

  // The member `error` makes OpenAI's SDK raise; other clients wait for response.failed.
  std::string failure(const generation::RequestError& error) override {
    const std::string json = openai::error_json(error);
    return as_event("failed",
                    fmt::format(R"({},"response":{}"output":[],"status":"failed",)"
                                R"("error":{{"code":"server_error","message":{}}}}})",
                                json.substr(1, json.size() - 2), preamble_, quote(error.what())));
  }

  // Codex's patience is renewed only by events, so this repeats the second.
  std::string heartbeat() const override {
    return fmt::format(
        "event: response.in_progress\ndata: "
        "{{\"type\":\"response.in_progress\",\"sequence_number\":1,"
        R"("response":{}"output":[],"status":"in_progress"}}}})"
        "\n\n",
        preamble_);
  }

 private:
  std::string as_event(std::string_view type, std::string_view members) {
    return fmt::format(
        "event: response.{0}\ndata: {{\"type\":\"response.{0}\",\"sequence_number\":{1},{2}}}\n\n",
        type, sequence_++, members);
  }

  api::Document output(const Choices& choices, api::Document document) const {
    const End& end = *choices.front().end();
    const std::vector<api::Block> blocks = api::blocks_of(choices.front().pieces());
    document.list(blocks.size(), [this, blocks, &end](std::size_t i) {
      return item(i, blocks[i].first, text_of(blocks[i]),
                  i + 1 == blocks.size() ? status_of(end) : "completed");
    });
    return document;
  }

  api::Document response(const Choices& choices) const {
    const End& end = *choices.front().end();
    api::Document document = output(choices, api::Document().text(preamble_ + R"("output":)"));
    document.text(fmt::format(
        R"(,"status":"{}","error":null,"incomplete_details":{},"usage":{{"input_tokens":{},)"
        R"("input_tokens_details":{{"cached_tokens":{},"cache_write_tokens":0}},"output_tokens":{},)"
        R"("output_tokens_details":{{"reasoning_tokens":{}}},"total_tokens":{}}}}})",
        status_of(end),
        end.reason == wire::Finish::kLength ? R"({"reason":"max_output_tokens"})" : "null",
        end.prompt_tokens, end.cached_tokens, end.answer_tokens, end.reasoning_tokens,
        end.prompt_tokens + end.answer_tokens));
    return document;
  }

  const ItemType& type_of(const Piece& first) const {
    if (first.kind != Kind::kCall) return first.kind == Kind::kText ? kMessage : kReasoning;
    const Tool::Kind kind = form_->tools.at(first.text).kind;
    return kind == Tool::Kind::kCustom   ? kCustomCall
           : kind == Tool::Kind::kSearch ? kSearchCall
                                         : kFunctionCall;
  }

  std::string text_of(const api::Block& block) const {
    return &type_of(block.first) == &kCustomCall ? api::CustomInput().push(block.text())
                                                 : block.text();
  }

  std::string item_id(std::size_t index, const ItemType& type) const {
    return fmt::format("{}_{}_{}", type.id_prefix, id_, index);
  }

  std::string item(std::size_t index, const Piece& first, const std::optional<std::string>& text,
                   const char* status) const {
    const ItemType& type = type_of(first);
    const std::string start = fmt::format(R"({{"id":"{}","status":"{}","type":"{}")",
                                          item_id(index, type), status, type.name);
    if (first.kind != Kind::kCall) {
      return fmt::format(R"({},{},"content":[{}]}})", start,
                         &type == &kMessage ? R"("role":"assistant")" : R"("summary":[])",
                         text ? part(type, *text) : "");
    }
    if (&type == &kSearchCall) {
      return fmt::format(R"({},"call_id":{},"execution":"client","arguments":{}}})", start,
                         quote(first.id), api::arguments_object(text.value_or("")));
    }
    const Tool& tool = form_->tools.at(first.text);
    return fmt::format(R"({},"call_id":{},"name":{}{},"{}":{}}})", start, quote(first.id),
                       quote(tool.name),
                       tool.space.empty() ? "" : R"(,"namespace":)" + quote(tool.space), type.key,
                       quote(text.value_or("")));
  }

  std::string place() const {
    return fmt::format(R"("item_id":"{}","output_index":{}{})", item_id(index_, *type_), index_,
                       open_ == Kind::kCall ? "" : R"(,"content_index":0)");
  }

  const char* logprobs() const { return open_ == Kind::kText ? R"(,"logprobs":[])" : ""; }

  std::string begin_item(const Piece& first) {
    open_ = first.kind;
    type_ = &type_of(first);
    input_ = {};
    std::string events = as_event("output_item.added",
                                  fmt::format(R"("output_index":{},"item":{})", index_,
                                              item(index_, first, std::nullopt, "in_progress")));
    if (first.kind != Kind::kCall)
      events += as_event("content_part.added", place() + R"(,"part":)" + part(*type_, ""));
    return events;
  }

  std::string end_item(const Choices& choices, const char* status) {
    if (!open_) return {};
    const api::Block block = api::blocks_of(choices.front().pieces()).at(index_);
    const std::string text = text_of(block);
    std::string events;
    if (type_->topic != nullptr) {
      const std::string name = type_ == &kFunctionCall
                                   ? R"(,"name":)" + quote(form_->tools.at(block.first.text).name)
                                   : "";
      events = as_event(
          type_->topic + std::string(".done"),
          fmt::format(R"({}{},"{}":{}{})", place(), name, type_->key, quote(text), logprobs()));
    }
    if (open_ != Kind::kCall)
      events += as_event("content_part.done", place() + R"(,"part":)" + part(*type_, text));
    events += as_event("output_item.done", fmt::format(R"("output_index":{},"item":{})", index_,
                                                       item(index_, block.first, text, status)));
    ++index_;
    return events;
  }

  std::string id_;
  std::shared_ptr<const Form> form_;
  std::string preamble_;  // the members that never change
  std::optional<Kind> open_;
  const ItemType* type_ = nullptr;  // of the open item
  api::CustomInput input_;
  std::size_t index_ = 0;
  std::size_t sequence_ = 0;
};

}  // namespace

std::unique_ptr<api::Wording> make_wording(const generation::Model& model, const std::string& id,
                                           std::shared_ptr<const Form> form) {
  return std::make_unique<ResponseWording>(model, id, std::move(form));
}

std::string response_of_item(std::string_view item_id) {
  item_id.remove_prefix(item_id.find('_') + 1);
  return fmt::format("resp_{}", item_id.substr(0, item_id.find('_')));
}

}  // namespace larder::gateway::responses
