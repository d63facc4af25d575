#include "services/gateway/api/anthropic/routes.h"

#include "services/gateway/api/anthropic/wording.h"
#include "services/gateway/api/ask.h"
#include "services/gateway/api/prompt.h"
#include "services/gateway/api/sampling.h"

namespace larder::gateway::anthropic {
namespace {

using api::Chat;
using api::Field;

void add_text(Chat& chat, std::string_view role, std::string_view text) {
  if (chat.messages.empty() || chat.messages.back()["role"] != role)
    chat.messages.push_back({{"role", role}, {"content", ""}});
  auto& content = chat.messages.back()["content"].get_ref<std::string&>();
  content.append(content.empty() ? "" : "\n").append(text);
}

void read_block(const Field& block, std::string_view role, Chat& chat) {
  const std::string_view type = *block["type"].required().text();
  if (type == "text") {
    add_text(chat, role, *block["text"].required().text());
  } else if (type == "thinking" && role == "assistant") {
    chat.add_reasoning(*block["thinking"].required().text());
  } else if (type == "tool_use" && role == "assistant") {
    chat.add_call(*block["id"].required().text(), *block["name"].required().text(),
                  *block["input"].required().json());
  } else if (type == "tool_result" && role == "user") {
    chat.messages.push_back({{"role", "tool"},
                             {"content", api::read_tool_result(block["content"])},
                             {"tool_call_id", *block["tool_use_id"].required().text()}});
  } else if (type != "redacted_thinking") {
    block.refuse(fmt::format("has the type '{:.40}', which is not supported in a message of the {}",
                             type, role));
  }
}

void read_tools(const Field& body, Chat& chat) {
  for (const Field& tool : body["tools"].items()) {
    if (tool["type"].text().value_or("custom") != "custom")
      tool["type"].refuse("names a built-in tool, and only your own are supported");
    chat.add_tool(tool, "input_schema");
  }
  const Field choice = body["tool_choice"];
  const std::string_view type = choice["type"].text().value_or("auto");
  if (type != "auto" && type != "none" && type != "any" && type != "tool")
    choice["type"].refuse("must be auto, none, any or tool");
  chat.choice = type == "auto"   ? Chat::Choice::kAuto
                : type == "none" ? Chat::Choice::kNone
                                 : Chat::Choice::kRequired;
  if (type == "tool") chat.chosen = *choice["name"].required().text();
  chat.parallel = !choice["disable_parallel_tool_use"].flag().value_or(false);
}

Chat read_chat(const Field& body) {
  body.refuse_any({"mcp_servers", "container"});
  Chat chat = api::begin_chat(body);
  if (const std::string system = api::read_text(body["system"]); !system.empty())
    add_text(chat, "system", system);
  for (const Field& message : body["messages"].required().items()) {
    const std::string_view role = *message["role"].required().text();
    if (role != "user" && role != "assistant" && role != "system")
      message["role"].refuse("must be user, assistant or system");
    const Field content = message["content"].required();
    if (content.is_text()) add_text(chat, role, *content.text());
    for (const Field& block : content.is_text() ? std::vector<Field>() : content.items())
      read_block(block, role, chat);
  }
  if (body["messages"].list_size() == 0 || chat.messages.empty())
    body["messages"].refuse("must not be empty");
  chat.continues =
      chat.messages.back()["role"] == "assistant" && !chat.messages.back().contains("tool_calls");
  read_tools(body, chat);
  const std::string_view thinking = body["thinking"]["type"].text().value_or("disabled");
  chat.set_thinking(thinking != "disabled" && thinking != "between_tools");
  if (const auto effort = body["output_config"]["effort"].text())
    chat.variables["reasoning_effort"] = *effort;
  const Field format =
      body["output_format"] ? body["output_format"] : body["output_config"]["format"];
  chat.set_format(format, format);
  if (chat.format) chat.format->strict = true;  // this protocol has no other kind
  return chat;
}

}  // namespace

api::Start create_message(const api::Call& call) {
  generation::Request request = api::read_generation(call, call.body["stop_sequences"]);
  request.max_tokens = api::read_limit(call.body["max_tokens"]);
  request.prompt_field = "messages";
  api::ask(call.model, read_chat(call.body), request);
  return api::answer(
      call.model, {std::move(request)},
      [&model = call.model](const std::string& id) { return make_wording(model, id); }, error_json);
}

api::Start count_tokens(const api::Call& call) {
  Chat chat = read_chat(call.body);
  const std::size_t count =
      generation::tokenize(call.model, api::render(call.model, chat).text, text::AddSpecial::kNo)
          .size();
  return [count](const generation::Context&) {
    return http::whole_reply(fmt::format(R"({{"input_tokens":{}}})", count));
  };
}

}  // namespace larder::gateway::anthropic
