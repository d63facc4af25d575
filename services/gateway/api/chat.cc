#include "services/gateway/api/chat.h"

#include <algorithm>

namespace larder::gateway::api {
namespace {

using generation::RequestError;

const Json& any_object() {
  static const Json kSchema = {{"type", "object"}};
  return kSchema;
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

}  // namespace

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

void Chat::add_tool(const Field& tool, std::string_view schema_key) {
  const grammar::Shape& shape = functions.emplace_back(read_function(tool, schema_key));
  tools.push_back({{"type", "function"},
                   {"function",
                    {{"name", shape.name},
                     {"description", tool["description"].text().value_or("")},
                     {"parameters", *shape.schema}}}});
}

void Chat::set_thinking(bool on) {
  for (const char* name : {"enable_thinking", "thinking"}) variables.emplace(name, on);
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

void Chat::set_format(const Field& given, const Field& holder) {
  const std::string_view type = given["type"].text().value_or("text");
  if (type == "text") return;
  if (type != "json_object" && type != "json_schema")
    given["type"].refuse("must be text, json_object or json_schema");
  const Json* schema =
      type == "json_schema" ? holder["schema"].required().object().json() : &any_object();
  format = {given.name(), schema, holder["strict"].flag().value_or(false)};
}

void Chat::read_format(const Field& body) {
  body.refuse_any({"grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex",
                   "guided_choice", "guided_grammar"});
  set_format(body["response_format"], body["response_format"]["json_schema"]);
}

Chat begin_chat(const Field& body) {
  Chat chat;
  if (const Field given = body["chat_template_kwargs"].object()) chat.variables = *given.json();
  chat.parallel = body["parallel_tool_calls"].flag().value_or(true);
  return chat;
}

grammar::Shape read_function(const Field& function, std::string_view schema_key) {
  const Field schema = function[schema_key].object();
  return {std::string(*function["name"].required().text()),
          schema && !schema.json()->empty() ? schema.json() : &no_parameters(),
          function["strict"].flag().value_or(false)};
}

std::string read_text(const Field& content) {
  if (!content || content.is_text()) return std::string(content.text().value_or(""));
  if (!content.is_list()) content.refuse("must be a string or a list of parts");
  std::string joined;
  for (std::size_t i = 0; i < content.list_size(); ++i) {
    const Field part = content.at(i);
    const std::string_view type = *part["type"].required().text();
    if (type != "text" && !type.ends_with("_text") && type != "refusal") {
      part.refuse(fmt::format("has the type '{:.40}', and only text is supported", type));
    }
    joined.append(i > 0 ? "\n" : "")
        .append(*part[type == "refusal" ? type : "text"].required().text());
  }
  return joined;
}

std::string read_tool_result(const Field& content) {
  if (!content.is_list()) return read_text(content);
  std::string joined;
  for (std::size_t i = 0; i < content.list_size(); ++i) {
    joined.append(i > 0 ? "\n" : "")
        .append(
            content.at(i).object()["text"].text().value_or("[left out: only text can be read]"));
  }
  return joined;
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
