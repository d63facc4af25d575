#include "services/gateway/api/chat.h"

#include <algorithm>

#include "shared/base/spelling.h"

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

// Claude Code puts a line first that changes with every request, and would spoil every prefix.
void drop_billing_line(Json& messages) {
  if (messages.empty() || messages[0]["role"] != "system") return;
  auto& text = messages[0]["content"].get_ref<std::string&>();
  if (!text.starts_with("x-anthropic-billing-header")) return;
  text.erase(0, std::min(text.find('\n'), text.size() - 1) + 1);
  if (text.empty() && messages.size() > 1) messages.erase(0);
}

// Templates differ in what they call it. gpt-oss's refuses it beside both text and calls.
void spread_reasoning(Json& message) {
  if (!message.contains("reasoning_content")) return;
  const Json reasoning = message["reasoning_content"];
  message["reasoning"] = reasoning;
  if (message["content"] == "" || !message.contains("tool_calls")) message["thinking"] = reasoning;
}

bool ends_in_reasoning(const chat::OutputFormat& format, std::string_view prompt) {
  return !format.think_open.empty() && base::trim(prompt).ends_with(format.think_open);
}

chat::Signatures signatures_of(const std::vector<grammar::Shape>& functions) {
  chat::Signatures signatures;
  for (const grammar::Shape& function : functions) {
    auto& parameters = signatures[function.name];
    const Json& root = *function.schema;
    const Json* object = root.contains("$ref") ? chat::find_reference(root, root["$ref"]) : &root;
    if (object == nullptr || !object->contains("properties") ||
        !object->at("properties").is_object())
      continue;
    for (const auto& [name, schema] : object->at("properties").get_ref<const Json::object_t&>())
      parameters[name] = chat::allowed_types(root, schema);
  }
  return signatures;
}

wire::Grammar bind(const chat::OutputFormat& format, chat::Opening opening, const Chat& chat) {
  const bool forced = chat.choice == Chat::Choice::kRequired,
             can_call = format.calls != chat::OutputFormat::Calls::kNone;
  if (!forced && !chat.format) return {};
  const std::string field = forced ? "tool_choice" : chat.format->name;
  const auto refusal = [&](std::string_view why) {
    return RequestError(400, fmt::format("'{}' {}", field, why), field);
  };
  grammar::Demand demand{.value = forced ? std::nullopt : chat.format,
                         .parallel = chat.parallel && chat.chosen.empty()};
  for (const grammar::Shape& function : chat.functions) {
    if (can_call && (chat.chosen.empty() || function.name == chat.chosen))
      demand.functions.push_back(function);
  }
  if (chat.continues) throw refusal("cannot be combined with an answer that is already begun");
  if (forced && !can_call)
    throw refusal("cannot force a call, since the chat template has no known format for one");
  if (forced && demand.functions.empty()) throw refusal("names no function in 'tools'");
  try {
    return grammar::answer_grammar(format, opening, demand);
  } catch (const grammar::SchemaError& error) {
    throw refusal(fmt::format("cannot be met: a schema {}", error.what()));
  }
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

text::MarkedText render(const generation::Model& model, Chat& chat) {
  drop_billing_line(chat.messages);
  std::string begun;
  if (chat.continues) {
    begun = chat.messages.back()["content"];
    chat.messages.erase(chat.messages.size() - 1);
  }
  for (Json& message : chat.messages) spread_reasoning(message);
  const bool shows_tools = !chat.tools.empty() && chat.choice != Chat::Choice::kNone;
  text::MarkedText prompt = generation::render_chat(
      model, {.messages = &chat.messages,
              .tools = shows_tools ? &chat.tools : nullptr,
              .kwargs = &chat.variables,
              .add_generation_prompt = chat.add_generation_prompt || chat.continues});
  if (!chat.continues) return prompt;
  if (ends_in_reasoning(model.format(), prompt.text)) prompt.text += model.format().think_close;
  prompt.text += model.format().answer_open;
  if (!begun.empty())
    prompt.from_request.push_back({prompt.text.size(), prompt.text.size() + begun.size()});
  prompt.text += begun;
  return prompt;
}

void ask(const generation::Model& model, Chat chat, generation::Request& request) {
  if (chat.choice == Chat::Choice::kNone) chat.functions.clear();
  const text::MarkedText prompt = render(model, chat);
  const chat::Opening opening = chat.continues ? chat::Opening::kAnswer
                                : ends_in_reasoning(model.format(), prompt.text)
                                    ? chat::Opening::kReasoning
                                    : chat::Opening::kTurn;
  request.grammar = bind(model.format(), opening, chat);
  request.parsing = {signatures_of(chat.functions), opening, !chat.parallel};
  request.prompt = generation::tokenize(model, prompt, text::AddSpecial::kNo);
  request.answer_position =
      chat.continues ? text::Position::kContinuation : text::Position::kStartOfText;
}

}  // namespace larder::gateway::api
