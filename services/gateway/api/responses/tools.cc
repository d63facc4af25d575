#include "services/gateway/api/responses/tools.h"

#include <fmt/format.h>

namespace larder::gateway::responses {
namespace {

using api::Chat;
using api::Field;

// Tools are in "functions" unless they say otherwise.
std::string qualified(std::string_view space, std::string_view name) {
  return space.empty() || space == "functions" ? std::string(name)
                                               : fmt::format("{}.{}", space, name);
}

// Empty for a hosted one.
std::optional<Tool> identify(const Field& tool, std::string_view space) {
  const std::string_view type = *tool["type"].required().text();
  if (type == kSearchName && tool["execution"].text() == "client")
    return Tool{Tool::Kind::kSearch, std::string(kSearchName)};
  if (api::is_hosted_tool(type)) return std::nullopt;
  if (type != "function" && type != "custom")
    tool["type"].refuse("must be function, custom, namespace, or that of a hosted tool");
  return Tool{type == "custom" ? Tool::Kind::kCustom : Tool::Kind::kFunction,
              std::string(*tool["name"].required().text()), std::string(space)};
}

}  // namespace

std::string model_name(const Field& call) {
  return qualified(call["namespace"].text().value_or(""), *call["name"].required().text());
}

std::vector<std::string> add_tools(const Field& list, Chat& chat, Tools& tools) {
  std::vector<std::string> names;
  const auto add = [&](const Field& given, std::string_view space) {
    const std::optional<Tool> tool = identify(given, space);
    if (!tool) return;
    const std::string& name = names.emplace_back(qualified(space, tool->name));
    if (!tools.emplace(name, *tool).second) return;
    if (tool->kind != Tool::Kind::kCustom) return chat.add_tool(given, "parameters", name);
    chat.add_custom_tool(name, given["description"].text().value_or(""), given["format"]);
    if (given["defer_loading"].flag().value_or(false))
      chat.tools.back()["function"]["defer_loading"] = true;
  };
  for (const Field& given : list.items()) {
    if (given["type"].text() != "namespace") {
      add(given, "");
      continue;
    }
    const std::size_t first = chat.tools.size();
    const std::string_view space = *given["name"].required().text();
    for (const Field& member : given["tools"].items()) add(member, space);
    // No template knows namespaces, so the first member tells of its own.
    const std::string_view about = given["description"].text().value_or("");
    if (first == chat.tools.size() || about.empty()) continue;
    api::Json& description = chat.tools[first]["function"]["description"];
    description =
        fmt::format("{}\n(Of the namespace {}: {})", description.get<std::string>(), space, about);
  }
  return names;
}

void read_tool_choice(const Field& choice, Chat& chat) {
  if (!choice || choice.is_text()) return chat.set_choice(choice);
  const std::string_view type = *choice["type"].required().text();
  if (type == "allowed_tools") {
    chat.set_choice(choice["mode"]);
    for (const Field& tool : choice["tools"].items())
      chat.allowed.push_back(tool["name"] ? model_name(tool)
                                          : std::string(*tool["type"].required().text()));
    if (chat.allowed.empty()) choice["tools"].refuse("must not be empty");
    return;
  }
  if (type != "function" && type != "custom")
    choice["type"].refuse("must be function, custom or allowed_tools: no hosted tool can be run");
  chat.choice = Chat::Choice::kRequired;
  chat.chosen = model_name(choice);
}

}  // namespace larder::gateway::responses
