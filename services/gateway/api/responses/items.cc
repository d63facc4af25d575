#include "services/gateway/api/responses/items.h"

#include <fmt/format.h>

#include <algorithm>

#include "services/gateway/api/custom_tools.h"

namespace larder::gateway::responses {
namespace {

using api::Chat;
using api::Field;
using api::Json;

// Many templates have one system message only, and an assistant's turn comes as several items.
void add_content(Chat& chat, std::string_view role, Json content) {
  if (role == "user" || chat.messages.empty() || chat.messages.back()["role"] != role)
    chat.messages.push_back({{"role", role}, {"content", ""}});
  api::append_content(chat.messages.back()["content"], std::move(content), "\n\n");
}

void read_message(const Field& item, Chat& chat) {
  std::string_view role = *item["role"].required().text();
  if (role == "developer") role = "system";
  if (role != "system" && role != "user" && role != "assistant")
    item["role"].refuse("must be system, developer, user or assistant");
  add_content(chat, role, chat.read_content(item["content"].required()));
}

Json& add_result(const Field& item, Json content, Chat& chat) {
  return chat.messages.emplace_back(Json{{"role", "tool"},
                                         {"content", std::move(content)},
                                         {"tool_call_id", *item["call_id"].required().text()}});
}

void read_found_tools(const Field& item, Chat& chat, Tools& tools) {
  const std::size_t first = chat.tools.size();
  const std::vector<std::string> names = add_tools(item["tools"], chat, tools);
  for (std::size_t i = first; i < chat.tools.size(); ++i)
    chat.tools[i]["function"]["defer_loading"] = true;
  Json& result = add_result(item, names.empty() ? "No tool was found." : "", chat);
  if (!names.empty()) result["tool_references"] = names;
}

// Once the conversation has begun, they stand where they come, so that the prompt stays a prefix.
void read_additional_tools(const Field& item, Chat& chat, Tools& tools) {
  const std::size_t first = chat.tools.size();
  add_tools(item["tools"], chat, tools);
  const bool has_begun =
      !chat.messages.empty() && (chat.messages.size() > 1 || chat.messages[0]["role"] != "system");
  if (first == 0 || first == chat.tools.size() || !has_begun) return;
  std::string text = "You can now call these functions too:";
  for (std::size_t i = first; i < chat.tools.size(); ++i)
    text += "\n" + chat.tools[i]["function"].dump();
  chat.tools.erase(chat.tools.begin() + first, chat.tools.end());
  add_content(chat, "system", text);
}

}  // namespace

void read_item(const Field& item, api::JsonParser& parser, Chat& chat, Tools& tools) {
  const std::string_view type = item["type"].text().value_or("message");
  const auto call_id = [&item] { return *item["call_id"].required().text(); };
  if (type == "message") {
    read_message(item, chat);
  } else if (type == "reasoning") {
    chat.add_reasoning(
        api::read_text(item[item["content"].list_size() > 0 ? "content" : "summary"]));
  } else if (type == "function_call") {
    chat.add_call(call_id(), model_name(item),
                  api::read_arguments(item["arguments"].text().value_or(""), parser));
  } else if (type == "custom_tool_call") {
    chat.add_call(call_id(), model_name(item),
                  api::custom_arguments(item["input"].text().value_or("")));
  } else if (type == "tool_search_call") {
    chat.add_call(call_id(), kSearchName, *item["arguments"].required().json());
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    add_result(item, chat.read_result(item["output"]), chat);
  } else if (type == "tool_search_output") {
    read_found_tools(item, chat, tools);
  } else if (type == "additional_tools") {
    read_additional_tools(item, chat, tools);
  } else if (type == "configuration_update") {
    item.refuse_any({"text", "tools"});  // its effort is read with the request's own
  } else {
    item.refuse(fmt::format("has the type '{:.40}', which is not supported", type));
  }
}

}  // namespace larder::gateway::responses
