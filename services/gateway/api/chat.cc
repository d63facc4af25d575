#include "services/gateway/api/chat.h"

#include <algorithm>

#include "services/gateway/api/custom_tools.h"

namespace larder::gateway::api {
namespace {

using generation::RequestError;

constexpr const char* kThinkingSwitches[] = {"enable_thinking", "thinking"};

std::optional<bool> thinking_in(const Json& variables) {
  for (const char* name : kThinkingSwitches) {
    if (variables.contains(name) && variables[name].is_boolean()) return variables[name] == true;
  }
  return std::nullopt;
}

const Json& no_parameters() {
  static const Json kSchema = {{"type", "object"}, {"properties", Json::object()}};
  return kSchema;
}

void append(Json& text, std::string_view more) {
  if (text.is_null()) text = "";
  auto& string = text.get_ref<std::string&>();
  string.append(string.empty() ? "" : "\n").append(more);
}

grammar::Shape read_arguments_shape(const Field& function, std::string_view schema_key,
                                    std::string name) {
  const Field schema = function[schema_key].object();
  return {std::move(name), schema && !schema.json()->empty() ? schema.json() : &no_parameters(),
          function["strict"].flag().value_or(false)};
}

Json describe(const grammar::Shape& function, std::string_view description) {
  return {
      {"type", "function"},
      {"function",
       {{"name", function.name}, {"description", description}, {"parameters", *function.source}}}};
}

std::string_view read_text_part(const Field& part) {
  const std::string_view type = *part["type"].required().text();
  if (type != "text" && !type.ends_with("_text") && type != "refusal")
    part.refuse(fmt::format("has the type '{:.40}', which is not supported here", type));
  return *part[type == "refusal" ? type : "text"].required().text();
}

bool is_text_part(const Json& part) { return part["type"] == "text"; }

// The texts joined by newlines, if there is nothing else.
Json as_content(Json parts) {
  if (!std::all_of(parts.begin(), parts.end(), is_text_part)) return parts;
  std::string joined;
  for (std::size_t i = 0; i < parts.size(); ++i)
    joined.append(i > 0 ? "\n" : "").append(parts[i]["text"].get_ref<const std::string&>());
  return joined;
}

}  // namespace

Json Chat::read_content(const Field& content) const {
  if (!content.is_list()) return read_text(content);
  Json parts = Json::array();
  for (std::size_t i = 0; i < content.list_size(); ++i) {
    const Field part = content.at(i);
    const std::optional<chat::Medium> medium = medium_of(*part["type"].required().text());
    parts.push_back(medium ? attachments.read(part, *medium, false)
                           : text_part(read_text_part(part)));
  }
  return as_content(std::move(parts));
}

Json Chat::read_result(const Field& content) const {
  return content.is_list() ? read_result(content.items()) : Json(read_text(content));
}

Json Chat::read_result(std::span<const Field> parts) const {
  Json read = Json::array();
  for (const Field& part : parts) {
    const std::optional<chat::Medium> medium = medium_of(part["type"].text().value_or(""));
    read.push_back(
        medium && attachments.takes(*medium)
            ? attachments.read(part, *medium, true)
            : text_part(part["text"].text().value_or("[left out: only text can be read]")));
  }
  return as_content(std::move(read));
}

Json& Chat::assistant_turn() {
  if (messages.empty() || messages.back()["role"] != "assistant")
    messages.push_back({{"role", "assistant"}, {"content", ""}});
  return messages.back();
}

void Chat::add_reasoning(std::string_view text) {
  if (!text.empty()) append(assistant_turn()["reasoning_content"], text);
}

void Chat::add_call(std::string_view id, std::string_view name, Json arguments) {
  Json call = {{"id", id}, {"type", "function"}, {"function", {{"name", name}}}};
  call["function"]["arguments"] = std::move(arguments);
  assistant_turn()["tool_calls"].push_back(std::move(call));
}

void Chat::add_tool(const Field& tool, std::string_view schema_key, std::string name) {
  functions.push_back(read_arguments_shape(tool, schema_key, std::move(name)));
  tools.push_back(describe(functions.back(), tool["description"].text().value_or("")));
  if (tool["defer_loading"].flag().value_or(false))
    tools.back()["function"]["defer_loading"] = true;
}

void Chat::add_custom_tool(std::string name, std::string_view description, const Field& syntax) {
  functions.push_back(custom_tool_shape(std::move(name), syntax));
  tools.push_back(describe(functions.back(), description));
}

void Chat::set_thinking(bool on) {
  for (const char* name : kThinkingSwitches) variables.emplace(name, on);
}

void Chat::add_defaults(const generation::Model& model) {
  // The switches are one choice under several names, which the first to make it decides.
  std::optional<bool> thinks = thinking_in(variables);
  if (!model.default_variables.empty()) {
    const Json defaults = Json::parse(model.default_variables);
    for (const auto& [name, value] : defaults.get_ref<const Json::object_t&>()) {
      const bool is_decided = thinks && std::ranges::count(kThinkingSwitches, name) > 0;
      variables.emplace(name, Json(is_decided ? Json(*thinks) : value));
    }
    thinks = thinking_in(variables);
  }
  const bool by_effort = model.default_effort != "none";
  if (!model.default_effort.empty() && thinks.value_or(by_effort) == by_effort) {
    variables.emplace("reasoning_effort", model.default_effort);
    set_thinking(by_effort);
  } else if (!thinks_unasked) {
    set_thinking(thinks.value_or(false));
  }
}

void Chat::set_effort(const Field& effort) {
  if (!effort.text()) return;
  variables["reasoning_effort"] = *effort.text();
  set_thinking(effort.text() != "none");
}

void Chat::set_choice(const Field& field) {
  const std::string_view word = field.text().value_or("auto");
  if (word != "auto" && word != "none" && word != "required")
    field.refuse("must be auto, none, required or a function");
  choice = word == "auto" ? Choice::kAuto : word == "none" ? Choice::kNone : Choice::kRequired;
}

Chat begin_chat(const Call& call) {
  const Field& body = call.body;
  Chat chat{.attachments = call.attachments};
  if (const Field given = body["chat_template_kwargs"].object()) chat.variables = *given.json();
  chat.parallel = body["parallel_tool_calls"].flag().value_or(true);
  return chat;
}

grammar::Shape read_function(const Field& function, std::string_view schema_key) {
  return read_arguments_shape(function, schema_key,
                              std::string(*function["name"].required().text()));
}

bool is_hosted_tool(std::string_view type) {
  // A date or "preview" may follow.
  constexpr std::string_view kTypes[] = {"advisor",
                                         "clock",
                                         "code_execution",
                                         "code_interpreter",
                                         "file_search",
                                         "image_generation",
                                         "mcp",
                                         "programmatic_tool_calling",
                                         "tool_search",
                                         "web_fetch",
                                         "web_search"};
  return std::ranges::any_of(kTypes,
                             [type](std::string_view one) { return type.starts_with(one); });
}

std::string read_text(const Field& content) {
  if (!content || content.is_text()) return std::string(content.text().value_or(""));
  if (!content.is_list()) content.refuse("must be a string or a list of parts");
  std::string joined;
  for (std::size_t i = 0; i < content.list_size(); ++i)
    joined.append(i > 0 ? "\n" : "").append(read_text_part(content.at(i)));
  return joined;
}

void append_content(Json& content, Json more, std::string_view separator) {
  if (content.is_string() && more.is_string()) {
    auto& text = content.get_ref<std::string&>();
    text.append(text.empty() ? "" : separator).append(more.get_ref<const std::string&>());
    return;
  }
  if (more.is_string()) more = Json::array({text_part(more.get_ref<const std::string&>())});
  if (content != "") append_part(content, text_part(separator));
  for (Json& part : more) append_part(content, std::move(part));
}

void append_part(Json& content, Json part) {
  if (content.is_string()) {
    const auto& text = content.get_ref<const std::string&>();
    content = text.empty() ? Json::array() : Json::array({text_part(text)});
  }
  content.push_back(std::move(part));
}

void finish_content(Json& content) {
  if (!content.is_array() || !std::all_of(content.begin(), content.end(), is_text_part)) return;
  Json text;
  for (const Json& part : content) append(text, part["text"].get_ref<const std::string&>());
  content = std::move(text);
}

Json text_part(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

std::string arguments_object(std::string_view arguments) {
  std::string object = Json::accept(arguments) ? std::string(arguments) : "{}";
  std::ranges::replace_if(
      object, [](char byte) { return byte == '\n' || byte == '\r'; }, ' ');  // an event is one line
  return object;
}

Json read_arguments(std::string_view arguments, JsonParser& parser) {
  if (arguments.empty()) return Json::object();
  try {
    return parser.parse(arguments);
  } catch (const RequestError& error) {
    if (error.status != 400) throw;
    return arguments;  // a model wrote them, and the conversation must be able to go on
  }
}

}  // namespace larder::gateway::api
