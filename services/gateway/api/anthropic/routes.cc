#include "services/gateway/api/anthropic/routes.h"

#include "services/gateway/api/anthropic/wording.h"
#include "services/gateway/api/ask.h"
#include "services/gateway/api/prompt.h"
#include "services/gateway/api/sampling.h"
#include "services/gateway/generation/spans.h"

namespace larder::gateway::anthropic {
namespace {

using api::Chat;
using api::Field;

void add_part(Chat& chat, std::string_view role, api::Json part) {
  if (chat.messages.empty() || chat.messages.back()["role"] != role)
    chat.messages.push_back({{"role", role}, {"content", ""}});
  api::append_part(chat.messages.back()["content"], std::move(part));
}

void add_text(Chat& chat, std::string_view role, std::string_view text) {
  add_part(chat, role, api::text_part(text));
}

// A reference loads a deferred tool.
api::Json read_result(const Field& block, const Chat& chat) {
  api::Json message = {
      {"role", "tool"}, {"content", ""}, {"tool_call_id", *block["tool_use_id"].required().text()}};
  const Field content = block["content"];
  std::vector<Field> others;
  for (const Field& part : content.is_list() ? content.items() : std::vector<Field>()) {
    if (part["type"].text() == "tool_reference") {
      message["tool_references"].push_back(*part["tool_name"].required().text());
    } else {
      others.push_back(part);
    }
  }
  message["content"] = content.is_list() ? chat.read_result(others) : chat.read_result(content);
  return message;
}

void read_block(const Field& block, std::string_view role, Chat& chat) {
  const std::string_view type = *block["type"].required().text();
  if (type == "text") {
    add_text(chat, role, *block["text"].required().text());
  } else if (const auto medium = api::medium_of(type)) {
    add_part(chat, role, chat.attachments.read(block, *medium, false));
  } else if (type == "thinking" && role == "assistant") {
    chat.add_reasoning(*block["thinking"].required().text());
  } else if (type == "tool_use" && role == "assistant") {
    chat.add_call(*block["id"].required().text(), *block["name"].required().text(),
                  *block["input"].required().json());
  } else if (type == "tool_result" && role == "user") {
    chat.messages.push_back(read_result(block, chat));
  } else if (type != "redacted_thinking") {
    block.refuse(fmt::format("has the type '{:.40}', which is not supported in a message of the {}",
                             type, role));
  }
}

void read_tools(const Field& body, Chat& chat) {
  for (const Field& tool : body["tools"].items()) {
    const std::string_view kind = tool["type"].text().value_or("custom");
    if (api::is_hosted_tool(kind)) continue;
    if (kind != "custom") tool["type"].refuse("names a tool whose schema only Claude knows");
    chat.add_tool(tool, "input_schema", std::string(*tool["name"].required().text()));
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

void read_thinking(const Field& body, Chat& chat) {
  const auto type = body["thinking"]["type"].text();
  chat.thinks_unasked = false;
  if (type) chat.set_thinking(type != "disabled" && type != "between_tools");
  if (type == "enabled") chat.reasoning_budget = api::read_limit(body["thinking"]["budget_tokens"]);
  if (const auto effort = body["output_config"]["effort"].text())
    chat.variables["reasoning_effort"] = *effort;
  for (const Field& edit : body["context_management"]["edits"].items()) {
    if (!edit["type"].text().value_or("").starts_with("clear_thinking")) continue;
    const Field keep = edit["keep"];
    chat.keeps_reasoning = (keep.is_text() ? keep : keep["type"]).text() == "all";
  }
}

Chat read_chat(const api::Call& call) {
  const Field& body = call.body;
  body.refuse_any({"mcp_servers", "container"});
  Chat chat = api::begin_chat(call);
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
  for (api::Json& message : chat.messages) api::finish_content(message["content"]);
  if (body["messages"].list_size() == 0 || chat.messages.empty())
    body["messages"].refuse("must not be empty");
  chat.continues =
      chat.messages.back()["role"] == "assistant" && !chat.messages.back().contains("tool_calls");
  read_tools(body, chat);
  read_thinking(body, chat);
  const Field format =
      body["output_format"] ? body["output_format"] : body["output_config"]["format"];
  chat.format = api::read_json_format(format, format);
  return chat;
}

}  // namespace

api::Start create_message(const api::Call& call) {
  generation::Request request = api::read_generation(call, call.body["stop_sequences"]);
  request.max_tokens = api::read_limit(call.body["max_tokens"]);
  request.prompt_field = "messages";
  api::ask(call.model, read_chat(call), request);
  return api::answer(
      call.model, {std::move(request)},
      [&model = call.model](const std::string& id) { return make_wording(model, id); }, error_json);
}

api::Start count_tokens(const api::Call& call) {
  Chat chat = read_chat(call);
  const api::Prompt prompt = api::render(call.model, chat);
  const std::size_t count =
      generation::tokenize_with_spans(call.model, prompt.text, call.attachments.all())
          .tokens.size();
  return [count](const generation::Context&) {
    return http::whole_reply(fmt::format(R"({{"input_tokens":{}}})", count));
  };
}

}  // namespace larder::gateway::anthropic
