#include "services/gateway/api/responses/routes.h"

#include "services/gateway/api/ask.h"
#include "services/gateway/api/openai/errors.h"
#include "services/gateway/api/responses/wording.h"
#include "services/gateway/api/sampling.h"

namespace larder::gateway::responses {
namespace {

using api::Chat;
using api::Field;

void read_message(const Field& item, Chat& chat) {
  std::string_view role = *item["role"].required().text();
  if (role == "developer") role = "system";
  if (role != "system" && role != "user" && role != "assistant")
    item["role"].refuse("must be system, developer, user or assistant");
  const std::string text = api::read_text(item["content"].required());
  // Many templates have one system message only, and an assistant's turn comes as several items.
  if (role == "user" || chat.messages.empty() || chat.messages.back()["role"] != role)
    chat.messages.push_back({{"role", role}, {"content", ""}});
  auto& content = chat.messages.back()["content"].get_ref<std::string&>();
  content.append(content.empty() ? "" : "\n\n").append(text);
}

void read_item(const Field& item, api::JsonParser& parser, Chat& chat) {
  const std::string_view type = item["type"].text().value_or("message");
  if (type == "message") {
    read_message(item, chat);
  } else if (type == "reasoning") {
    chat.add_reasoning(
        api::read_text(item[item["content"].list_size() > 0 ? "content" : "summary"]));
  } else if (type == "function_call") {
    chat.add_call(*item["call_id"].required().text(), *item["name"].required().text(),
                  api::read_arguments(item["arguments"].text().value_or(""), parser));
  } else if (type == "function_call_output") {
    chat.messages.push_back({{"role", "tool"},
                             {"content", api::read_tool_result(item["output"])},
                             {"tool_call_id", *item["call_id"].required().text()}});
  } else {
    item.refuse(fmt::format("has the type '{:.40}', which is not supported", type));
  }
}

void read_tools(const Field& body, Chat& chat) {
  for (const Field& tool : body["tools"].items()) {
    if (tool["type"].text() != "function") tool["type"].refuse("must be 'function'");
    chat.add_tool(tool, "parameters");
  }
  const Field choice = body["tool_choice"];
  if (!choice || choice.is_text()) return chat.set_choice(choice);
  if (choice["type"].text() != "function") choice["type"].refuse("must be 'function'");
  chat.choice = Chat::Choice::kRequired;
  chat.chosen = *choice["name"].required().text();
}

Chat read_chat(const api::Call& call) {
  const Field& body = call.body;
  Chat chat = api::begin_chat(body);
  if (const auto instructions = body["instructions"].text())
    chat.messages.push_back({{"role", "system"}, {"content", *instructions}});
  const Field input = body["input"].required();
  if (input.is_text()) chat.messages.push_back({{"role", "user"}, {"content", *input.text()}});
  for (const Field& item : input.is_text() ? std::vector<Field>() : input.items())
    read_item(item, call.parser, chat);
  if (chat.messages.empty()) input.refuse("must not be empty");
  read_tools(body, chat);
  chat.set_effort(body["reasoning"]["effort"]);
  chat.set_format(body["text"]["format"], body["text"]["format"]);
  return chat;
}

// A response repeats these of its request.
std::string echoed_members(const Field& body) {
  api::Json members = {{"tools", api::Json::array()},
                       {"tool_choice", "auto"},
                       {"parallel_tool_calls", true},
                       {"store", false}};
  for (const char* key : {"tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p",
                          "max_output_tokens", "metadata", "text", "reasoning"}) {
    if (body[key]) members[key] = *body[key].json();
  }
  const std::string object = members.dump();
  return object.substr(1, object.size() - 2);
}

}  // namespace

api::Start create_response(const api::Call& call) {
  call.body.refuse_any(
      {"previous_response_id", "conversation", "prompt", "background", "top_logprobs"});
  if (call.body["truncation"].text() == "auto")
    call.body["truncation"].refuse("must be 'disabled': a prompt is never cut");
  generation::Request request = api::read_generation(call, call.body["stop"]);
  request.max_tokens = api::read_limit(call.body["max_output_tokens"]);
  request.prompt_field = "input";
  request.reading.keeps_pieces = true;  // a stream repeats them at its end
  api::ask(call.model, read_chat(call), request);
  std::string echoed = echoed_members(call.body);
  request.reply_bytes = 4 * echoed.size();
  return api::answer(
      call.model, {std::move(request)},
      [&model = call.model, echoed = std::move(echoed)](const std::string& id) {
        return make_wording(model, id, echoed);
      },
      openai::error_json);
}

}  // namespace larder::gateway::responses
