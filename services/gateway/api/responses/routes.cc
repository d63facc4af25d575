#include "services/gateway/api/responses/routes.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "services/gateway/api/ask.h"
#include "services/gateway/api/openai/errors.h"
#include "services/gateway/api/response_store.h"
#include "services/gateway/api/responses/items.h"
#include "services/gateway/api/responses/wording.h"
#include "services/gateway/api/sampling.h"

namespace larder::gateway::responses {
namespace {

using api::Chat;
using api::Field;
using api::Json;

[[noreturn]] void refuse_unknown(const Field& id, std::string code) {
  throw generation::RequestError(
      400,
      fmt::format("'{}' names nothing that is stored: responses are kept in memory, until newer "
                  "ones need the room or the gateway restarts; send the whole conversation",
                  id.name()),
      id.name(), std::move(code));
}

// The conversation's items, with all that they name in the store.
class Input {
 public:
  explicit Input(const api::Call& call) : call_(call) {
    if (const Field previous = call.body["previous_response_id"]) {
      const auto stored = call.responses.find(call.tenant, *previous.text());
      if (!stored) refuse_unknown(previous, "previous_response_not_found");
      items_ = Field(&own_.emplace_back(call.parser.parse(stored->items)), previous.name()).items();
    }
    const Field input = call.body["input"].required();
    if (input.is_text())
      items_.emplace_back(&own_.emplace_back(Json{{"role", "user"}, {"content", *input.text()}}));
    for (const Field& item : input.is_text() ? std::vector<Field>() : input.items()) {
      const bool is_reference =
          item["type"] ? item["type"].text() == "item_reference" : item["id"] && !item["role"];
      items_.push_back(is_reference ? find_item(item["id"].required()) : item);
    }
  }

  const std::vector<Field>& items() const { return items_; }

  // With a comma after each. Empty if they could never be stored.
  std::optional<std::string> json() const {
    std::string text;
    for (const Field& item : items_) {
      const std::string one = item.json()->dump();
      if (text.size() + one.size() > api::ResponseStore::kMaxBytes) return std::nullopt;
      text.append(one).push_back(',');
    }
    return text;
  }

 private:
  Field find_item(const Field& id) {
    const std::string response_id = response_of_item(*id.text());
    if (!outputs_.contains(response_id)) {
      const auto stored = call_.responses.find(call_.tenant, response_id);
      if (!stored) refuse_unknown(id, "");
      outputs_[response_id] = std::move(call_.parser.parse(stored->response)["output"]);
    }
    for (Json& item : outputs_[response_id]) {
      // Each is taken once, so that a small body cannot make a large conversation.
      if (item.is_object() && item["id"] == *id.text())
        return Field(&own_.emplace_back(std::move(item)), id.name());
    }
    refuse_unknown(id, "");
  }

  const api::Call& call_;
  std::deque<Json> own_;
  std::map<std::string, Json> outputs_;
  std::vector<Field> items_;
};

// A client that has the reasoning sent to it does so to send it back.
bool keeps_reasoning(const Field& body) {
  const std::string_view context = body["reasoning"]["context"].text().value_or("auto");
  const auto is_reasoning = [](const Field& part) {
    return part.text() == "reasoning.encrypted_content";
  };
  return context == "all_turns" ||
         (context == "auto" && std::ranges::any_of(body["include"].items(), is_reasoning));
}

Field last_effort(const Field& body, const Input& input) {
  Field effort = body["reasoning"]["effort"];
  for (const Field& item : input.items()) {
    if (item["type"].text() == "configuration_update" && item["reasoning"]["effort"])
      effort = item["reasoning"]["effort"];
  }
  return effort;
}

Chat read_chat(const api::Call& call, const Input& input, Tools& tools) {
  const Field& body = call.body;
  Chat chat = api::begin_chat(call);
  add_tools(body["tools"], chat, tools);
  if (const auto instructions = body["instructions"].text())
    chat.messages.push_back({{"role", "system"}, {"content", *instructions}});
  for (const Field& item : input.items()) read_item(item, call.parser, chat, tools);
  if (chat.messages.empty()) body["input"].refuse("must not be empty");
  read_tool_choice(body["tool_choice"], chat);
  chat.set_effort(last_effort(body, input));
  chat.keeps_reasoning = keeps_reasoning(body);
  chat.format = api::read_json_format(body["text"]["format"], body["text"]["format"]);
  return chat;
}

// A response repeats these of its request.
std::string echoed_members(const Field& body) {
  Json members = {{"tools", Json::array()},
                  {"tool_choice", "auto"},
                  {"parallel_tool_calls", true},
                  {"store", true}};
  for (const char* key :
       {"tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p", "max_output_tokens",
        "metadata", "text", "reasoning", "store", "previous_response_id"}) {
    if (body[key]) members[key] = *body[key].json();
  }
  const std::string object = members.dump();
  return object.substr(1, object.size() - 2);
}

}  // namespace

api::Start create_response(const api::Call& call) {
  call.body.refuse_any({"conversation", "prompt", "background", "top_logprobs"});
  if (call.body["truncation"].text() == "auto")
    call.body["truncation"].refuse("must be 'disabled': a prompt is never cut");
  generation::Request request = api::read_generation(call, call.body["stop"]);
  request.max_tokens = api::read_limit(call.body["max_output_tokens"]);
  request.prompt_field = "input";
  request.reading.keeps_pieces = true;  // a stream repeats them at its end

  const Input input(call);
  const auto form = std::make_shared<Form>();
  api::ask(call.model, read_chat(call, input, form->tools), request);
  form->echoed = echoed_members(call.body);
  request.reply_bytes = 4 * form->echoed.size() + 256 * form->tools.size();
  const bool stores = call.body["store"].flag().value_or(true);
  if (std::optional<std::string> json = stores ? input.json() : std::nullopt) {
    std::string earlier = std::move(*json);
    earlier.shrink_to_fit();
    request.reply_bytes += earlier.capacity();
    form->keep = [&store = call.responses, tenant = call.tenant, earlier = std::move(earlier)](
                     const std::string& id, std::string response, const std::string& output) {
      std::string items = "[" + earlier + output;
      if (items.ends_with(',')) items.pop_back();
      store.put(tenant, id, {std::move(response), items + "]"});
    };
  }
  return api::answer(
      call.model, {std::move(request)},
      [&model = call.model, form](const std::string& id) { return make_wording(model, id, form); },
      openai::error_json);
}

}  // namespace larder::gateway::responses
