#include "services/gateway/chat/adapter.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "services/gateway/chat/jinja/json.h"
#include "services/gateway/chat/jinja/strings.h"
#include "services/gateway/chat/media_parts.h"
#include "services/gateway/chat/tool_list.h"
#include "services/gateway/chat/tool_text.h"
#include "services/gateway/chat/turns.h"
#include "shared/base/spelling.h"

namespace larder::gateway::chat {
namespace {

using jinja::Dict;
using jinja::Origin;
using jinja::Text;
using jinja::Value;
using Json = nlohmann::ordered_json;
using Role = Turn::Role;

constexpr std::size_t kNowhere = std::string_view::npos;
constexpr std::string_view kScaffold = "\u2060";  // no white space, so it survives a trim
constexpr std::string_view kRoleNames[] = {"system", "user", "assistant", "tool"};

// The texts that go before calls, by the origin of the call's name.
using Splices = std::map<Origin, Text>;

void set(Dict& dict, std::string_view key, Value value) {
  dict.set(Value::string(key), std::move(value));
}

// Templates cut an answer at the markers of reasoning, or refuse it for them. Scaffolding inside a
// marker hides it. A block that opens the text is reasoning indeed, and is left to the template.
Text hide_markers(const OutputFormat& format, Text text, bool may_open_with_reasoning) {
  std::size_t start = 0;
  if (may_open_with_reasoning && !format.has_headers() && !format.think_open.empty() &&
      base::trim(text.view()).starts_with(format.think_open)) {
    const std::size_t close = jinja::find(text.view(), format.think_close);
    start = close == kNowhere ? text.size() : close + format.think_close.size();
  }
  for (const std::string_view marker :
       {format.think_open, format.think_close, format.answer_open}) {
    if (marker.empty()) continue;
    Text hidden;
    std::size_t copied = 0;
    for (std::size_t at = jinja::find(text.view(), marker, start); at != kNowhere;
         at = jinja::find(text.view(), marker, copied)) {
      const std::size_t inside = jinja::char_at(text.view(), at).end;
      hidden.append(text, copied, inside).append(kScaffold, Origin::kScaffold);
      copied = inside;
    }
    if (copied > 0) text = std::move(hidden.append(text, copied, text.size()));
  }
  return text;
}

Value call_value(const Abilities& can, const ToolCall& call) {
  Value arguments = call.arguments;
  if (arguments.is_string() && !can.any_arguments) {
    Dict wrapped;
    set(wrapped, "arguments", arguments);
    arguments = Value(std::move(wrapped));
  }
  if (arguments.is_dict() && can.calls == Abilities::Calls::kTextArguments) {
    arguments = Value(json_text(arguments));
  }
  Dict function;
  set(function, "name", Value(call.name));
  set(function, "arguments", std::move(arguments));
  Dict value;
  set(value, "id", Value(call.id));
  set(value, "type", Value::string("function"));
  set(value, "function", Value(std::move(function)));
  return Value(std::move(value));
}

void set_answer(const Variant& variant, const MediaParts& media, Turn& turn, Dict& message,
                Splices& splices) {
  const Abilities& can = variant.can;
  const bool calls = !turn.calls.empty();
  if (calls && can.call_text == Abilities::CallText::kSpliced && !turn.text.empty()) {
    splices[turn.calls.front().name.origin()] = std::exchange(turn.text, {});
  }
  if (!calls && turn.text.empty() && !can.empty_answer) {
    turn.text.append(kScaffold, Origin::kScaffold);
  }
  set(message, "content",
      calls && turn.text.empty() && !can.empty_call_text
          ? Value::none()
          : media.content_of(turn.role,
                             hide_markers(variant.format, std::move(turn.text), !turn.reasoning)));
  if (turn.reasoning) {
    const Value reasoning(hide_markers(variant.format, std::move(*turn.reasoning), false));
    for (const char* key : {"reasoning_content", "reasoning", "thinking"}) {
      set(message, key, reasoning);  // templates differ in what they call it
    }
  }
  if (!calls) return;
  jinja::List list;
  for (const ToolCall& call : turn.calls) list.push(call_value(can, call));
  set(message, "tool_calls", Value(std::move(list)));
}

Value references_to(const std::vector<std::string>& names) {
  Json parts = Json::array();
  for (const std::string& name : names) {
    parts.push_back({{"type", "tool_reference"}, {"name", name}});
  }
  return jinja::from_json(parts, Origin::kRequest);
}

// The role is the template's own text, since templates build control tokens from it.
Value message_value(const Variant& variant, const MediaParts& media, Turn turn, std::size_t index,
                    Splices& splices) {
  Dict message;
  set(message, "role", Value::string(kRoleNames[static_cast<int>(turn.role)]));
  if (turn.role == Role::kAssistant) {
    set_answer(variant, media, turn, message, splices);
  } else {
    set(message, "content",
        turn.loaded_tools.empty() ? media.content_of(turn.role, std::move(turn.text))
                                  : references_to(turn.loaded_tools));
  }
  if (!variant.can.equal_questions) set(message, "index", Value::integer(index));
  if (turn.name) set(message, "name", Value::string(*turn.name, Origin::kRequest));
  if (!turn.call_id.empty()) {
    set(message, "tool_call_id", Value::string(turn.call_id, Origin::kRequest));
  }
  return Value(std::move(message));
}

// Appends `before`, the template's text up to a call's name, with `text` where the model wrote it.
void splice_one(const OutputFormat& format, const Text& before, const Text& text, Text& out) {
  const bool channels = format.calls == OutputFormat::Calls::kChannels;
  const bool may_be_bare = format.section == OutputFormat::Section::kOptional;
  const auto last = [&](std::string_view opener) {
    return opener.empty() ? kNowhere : before.view().rfind(base::trim(opener));
  };
  std::size_t at = last(channels ? format.message_open : format.section_open);
  if (at == kNowhere) at = last(format.call_open);
  const bool bare = at == kNowhere && may_be_bare;
  if (bare) at = last("{");
  if (at == kNowhere) {
    out.append(before);
    return;
  }
  out.append(before, 0, at);
  if (channels) out.append(format.message_open).append("<|channel|>commentary<|message|>");
  out.append(text).append(channels ? format.think_close : bare ? format.section_open : "");
  out.append(before, at, before.size());
}

Text splice(const OutputFormat& format, const Text& prompt, Splices splices) {
  Text out;
  std::size_t copied = 0;
  for (const jinja::Span& span : prompt.spans()) {
    if (span.origin < Origin::kFirstPart) continue;
    if (const auto text = splices.extract(span.origin)) {
      splice_one(format, prompt.slice(copied, span.begin), text.mapped(), out);
      copied = span.begin;
    }
    out.append(prompt, copied, span.end);
    copied = span.end;
  }
  out.append(prompt, copied, prompt.size());
  return out;
}

bool refuses_effort(const Abilities& can, std::string_view effort) {
  const bool is_number = effort.find_first_not_of("0123456789.") == kNowhere;
  if (!is_number && std::ranges::count(kEfforts, effort) == 0) effort = kUnknownEffort;
  return std::ranges::count(can.refused_efforts, effort) > 0;
}

void adapt_effort(const Abilities& can, Dict& variables) {
  const Value name = Value::string("reasoning_effort");
  const Value* effort = variables.find(name);
  if (effort == nullptr || !effort->is_string() || !refuses_effort(can, effort->view())) return;
  const bool is_least = effort->view() == "minimal" || (effort->view() == "none" && !can.thinking);
  const bool goes_low = is_least && !refuses_effort(can, "low");
  variables.set(name, goes_low ? Value::string("low") : Value::undefined(name));
}

void adapt_variables(const Abilities& can, const RenderInput& input, Dict& variables) {
  const auto lacks = [&](std::string_view name) {
    const Value* value = variables.find(Value::string(name));
    return value == nullptr || value->is_undefined();
  };
  if (input.keeps_reasoning && can.keeps_reasoning && lacks(can.keeps_reasoning->name))
    set(variables, can.keeps_reasoning->name, Value::boolean(can.keeps_reasoning->value));
  adapt_effort(can, variables);
  if (!can.thinking || !lacks(can.thinking->name) || lacks("enable_thinking")) return;
  const bool on = variables.find(Value::string("enable_thinking"))->truthy();
  set(variables, can.thinking->name,
      jinja::from_json(Json::parse(on ? can.thinking->on : can.thinking->off), Origin::kRequest));
}

}  // namespace

RenderedPrompt adapt_and_render(const Variant& variant, const RenderInput& input,
                                std::uint64_t max_steps) {
  Parts parts;
  ToolList tools(variant, input, parts);
  MediaParts media(variant, parts);
  std::vector<Turn> turns = read_turns(variant, input, tools, parts, media);
  if (const Text offer = tools.offer(); !offer.empty() || !variant.can.tools_without_system) {
    if (turns.empty() || turns.front().role != Role::kSystem) {
      turns.insert(turns.begin(), {.role = Role::kSystem});
    }
    const auto is_system = [](const Turn& turn) { return turn.role == Role::kSystem; };
    join(std::prev(std::ranges::find_if_not(turns, is_system))->text, offer);
  }
  turns = fit_turns(variant, std::move(turns));
  media.note_order(turns);
  Splices splices;
  jinja::List messages;
  for (Turn& turn : turns) {
    messages.push(message_value(variant, media, std::move(turn), messages.size(), splices));
  }
  Dict variables = variables_of(input, std::move(messages), tools.variable());
  adapt_variables(variant.can, input, variables);
  Text prompt = variant.compiled.render(std::move(variables), input.now, max_steps);
  if (!splices.empty()) prompt = splice(variant.format, prompt, std::move(splices));
  parts.check(prompt, variant.source);
  return media.finish(std::move(prompt));
}

Dict variables_of(const RenderInput& input, jinja::List messages, const Value& tools) {
  Dict variables;
  set(variables, "documents", Value::none());
  for (const auto& [name, token] : input.special_tokens) set(variables, name, Value::string(token));
  if (input.kwargs != nullptr && !input.kwargs->is_null()) {
    const Value kwargs = jinja::from_json(*input.kwargs, Origin::kRequest);
    for (const auto& [name, value] : kwargs.dict().entries()) variables.set(name, value);
  }
  set(variables, "messages", Value(std::move(messages)));
  set(variables, "tools", tools);
  set(variables, "add_generation_prompt", Value::boolean(input.add_generation_prompt));
  return variables;
}

}  // namespace larder::gateway::chat
