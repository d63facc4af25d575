#include "services/gateway/api/openai/conversation.h"

#include "services/gateway/api/sampling.h"

namespace larder::gateway::openai {
namespace {

using api::Field;
using api::Json;

std::string_view read_role(const Field& field) {
  const std::string_view role = *field.required().text();
  if (role == "developer") return "system";
  if (role == "function") return "tool";
  if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
    field.refuse("must be system, developer, user, assistant, tool or function");
  }
  return role;
}

// Of a tool, a call or a choice. What it says of itself is in the member of that name.
std::string_view type_of(const Field& field) { return field["type"].text().value_or("function"); }

std::string name_of(const Field& field) {
  const std::string_view type = type_of(field);
  if (type != "function" && type != "custom") field["type"].refuse("must be function or custom");
  return std::string(*field[type]["name"].required().text());
}

Json read_function_call(const Field& function, api::JsonParser& parser) {
  function["name"].required().text();
  Json call = *function.json();
  if (const Field arguments = function["arguments"]; arguments.is_text())
    call["arguments"] = api::read_arguments(*arguments.text(), parser);
  return call;
}

Json read_tool_call(const Field& field, api::JsonParser& parser) {
  Json call = *field.object().json();
  if (type_of(field) != "custom") {
    call["function"] = read_function_call(field["function"], parser);
    return call;
  }
  Json function = {{"name", name_of(field)}};
  function["arguments"] = api::custom_arguments(field["custom"]["input"].text().value_or(""));
  call.erase("custom");
  call["type"] = "function";
  call["function"] = std::move(function);
  return call;
}

// Templates ask whether a key is there, so null and empty fields are left out.
Json read_message(const Field& field, api::JsonParser& parser, const api::Chat& chat) {
  Json message = Json::object();
  message["role"] = read_role(field["role"]);
  if (message["role"] != "assistant" && field["role"].text() != "function")
    field["content"].required();
  message["content"] = message["role"] == "tool" ? chat.read_result(field["content"])
                                                 : chat.read_content(field["content"]);
  for (const char* key : {"name", "tool_call_id"}) {
    if (const auto value = field[key].text()) message[key] = *value;
  }
  if (const auto reasoning = api::either(field, "reasoning_content", "reasoning").text())
    message["reasoning_content"] = *reasoning;
  for (const Field& call : field["tool_calls"].items())
    message["tool_calls"].push_back(read_tool_call(call, parser));
  field.refuse_any({"audio"});
  return message;
}

// A legacy call has no id, and its result follows it. Its id counts such calls, so that it stays
// the same as the conversation grows.
void read_messages(const Field& messages, api::JsonParser& parser, api::Chat& chat) {
  std::size_t legacy_calls = 0;
  const auto legacy_id = [&] { return fmt::format("call{:05}", legacy_calls); };
  for (const Field& field : messages.items()) {
    Json message = read_message(field, parser, chat);
    if (const Field call = field["function_call"]; call && !call.json()->empty()) {
      Json function = read_function_call(call, parser);
      ++legacy_calls;
      message["tool_calls"].push_back(
          {{"id", legacy_id()}, {"type", "function"}, {"function", std::move(function)}});
    }
    if (field["role"].text() == "function") message["tool_call_id"] = legacy_id();
    chat.messages.push_back(std::move(message));
  }
}

void read_tools(const Field& body, api::Chat& chat) {
  for (const Field& tool : body["tools"].items()) {
    if (api::is_hosted_tool(type_of(tool))) continue;
    std::string name = name_of(tool);
    if (type_of(tool) == "custom") {
      chat.add_custom_tool(std::move(name), tool["custom"]["description"].text().value_or(""),
                           tool["custom"]["format"]);
      continue;
    }
    chat.functions.push_back(api::read_function(tool["function"], "parameters"));
    chat.tools.push_back(*tool.json());
  }
  for (const Field& function : body["functions"].items()) {
    chat.functions.push_back(api::read_function(function, "parameters"));
    chat.tools.push_back({{"type", "function"}, {"function", *function.json()}});
  }
}

void read_allowed_tools(const Field& allowed, api::Chat& chat) {
  chat.set_choice(allowed["mode"]);
  for (const Field& tool : allowed["tools"].required().items()) {
    if (!api::is_hosted_tool(type_of(tool))) chat.allowed.push_back(name_of(tool));
  }
  if (!chat.allowed.empty()) return;
  if (chat.choice == api::Chat::Choice::kRequired)
    allowed["tools"].refuse("must name a function or a custom tool");
  chat.choice = api::Chat::Choice::kNone;
}

void read_choice(const Field& body, api::Chat& chat) {
  const Field choice = api::either(body, "tool_choice", "function_call");
  if (!choice || choice.is_text()) return chat.set_choice(choice);
  if (type_of(choice) == "allowed_tools") return read_allowed_tools(choice["allowed_tools"], chat);
  chat.choice = api::Chat::Choice::kRequired;
  chat.chosen =
      body["tool_choice"] ? name_of(choice) : std::string(*choice["name"].required().text());
}

// As vLLM spells it, and llama.cpp.
std::optional<std::uint32_t> read_reasoning_budget(const Field& body) {
  for (const char* key :
       {"thinking_token_budget", "reasoning_budget_tokens", "thinking_budget_tokens"}) {
    const std::optional<std::uint32_t> budget = api::read_limit(body[key]);
    if (budget && *budget != UINT32_MAX) return budget;
  }
  return std::nullopt;
}

bool is_legacy(const Field& body) {
  return body["functions"].list_size() > 0 && body["tools"].list_size() == 0;
}

}  // namespace

api::Chat read_chat(const api::Call& call) {
  const Field& body = call.body;
  api::Chat chat = api::begin_chat(call);
  if (body["messages"].required().list_size() == 0) body["messages"].refuse("must not be empty");
  read_messages(body["messages"], call.parser, chat);
  read_tools(body, chat);
  read_choice(body, chat);
  if (is_legacy(body)) chat.parallel = false;
  chat.reasoning_budget = read_reasoning_budget(body);
  chat.set_effort(body["reasoning_effort"]);
  chat.read_format(body);
  chat.add_generation_prompt = body["add_generation_prompt"].flag().value_or(true);
  chat.continues = body["continue_final_message"].flag().value_or(false);
  if (chat.continues && chat.messages.back()["role"] != "assistant")
    body["continue_final_message"].refuse("needs the assistant's message last");
  return chat;
}

CallForm read_call_form(const Field& body) {
  CallForm form{.is_legacy = is_legacy(body)};
  for (const Field& tool : body["tools"].items()) {
    if (type_of(tool) == "custom") form.custom_tools.insert(name_of(tool));
  }
  return form;
}

}  // namespace larder::gateway::openai
