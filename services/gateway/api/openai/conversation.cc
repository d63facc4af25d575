#include "services/gateway/api/openai/conversation.h"

#include "services/gateway/api/sampling.h"

namespace larder::gateway::openai {
namespace {

using api::Field;
using api::Json;

std::string_view read_role(const Field& field) {
  const std::string_view role = *field.required().text();
  if (role == "developer") return "system";
  if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
    field.refuse("must be system, developer, user, assistant or tool");
  }
  return role;
}

Json read_tool_calls(const Field& field, api::JsonParser& parser) {
  Json calls = Json::array();
  for (std::size_t i = 0; i < field.list_size(); ++i) {
    const Field call = field.at(i);
    call["function"]["name"].required().text();
    calls.push_back(*call.json());
    if (const Field arguments = call["function"]["arguments"]; arguments.is_text()) {
      calls.back()["function"]["arguments"] = api::read_arguments(*arguments.text(), parser);
    }
  }
  return calls;
}

// Templates ask whether a key is there, so null and empty fields are left out.
Json read_message(const Field& field, api::JsonParser& parser) {
  Json message = Json::object();
  message["role"] = read_role(field["role"]);
  if (message["role"] != "assistant") field["content"].required();
  message["content"] = api::read_text(field["content"]);
  for (const char* key : {"name", "tool_call_id"}) {
    if (const auto value = field[key].text()) message[key] = *value;
  }
  if (const auto reasoning = api::either(field, "reasoning_content", "reasoning").text())
    message["reasoning_content"] = *reasoning;
  if (field["tool_calls"].list_size() > 0)
    message["tool_calls"] = read_tool_calls(field["tool_calls"], parser);
  field.refuse_any({"audio", "function_call"});
  return message;
}

void read_tools(const Field& body, api::Chat& chat) {
  for (const Field& tool : body["tools"].items()) {
    if (tool["type"].text().value_or("function") != "function")
      tool["type"].refuse("must be 'function'");
    chat.functions.push_back(api::read_function(tool["function"], "parameters"));
    chat.tools.push_back(*tool.json());
  }
  const Field choice = body["tool_choice"];
  if (!choice || choice.is_text()) return chat.set_choice(choice);
  if (choice["type"].text().value_or("function") != "function")
    choice["type"].refuse("must be 'function'");
  chat.choice = api::Chat::Choice::kRequired;
  chat.chosen = *choice["function"]["name"].required().text();
}

}  // namespace

api::Chat read_chat(const api::Call& call) {
  const Field& body = call.body;
  api::Chat chat = api::begin_chat(body);
  if (body["messages"].required().list_size() == 0) body["messages"].refuse("must not be empty");
  for (const Field& message : body["messages"].items())
    chat.messages.push_back(read_message(message, call.parser));
  read_tools(body, chat);
  chat.set_effort(body["reasoning_effort"]);
  chat.read_format(body);
  chat.add_generation_prompt = body["add_generation_prompt"].flag().value_or(true);
  chat.continues = body["continue_final_message"].flag().value_or(false);
  if (chat.continues && chat.messages.back()["role"] != "assistant")
    body["continue_final_message"].refuse("needs the assistant's message last");
  return chat;
}

}  // namespace larder::gateway::openai
