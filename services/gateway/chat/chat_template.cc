#include "services/gateway/chat/chat_template.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "services/gateway/chat/built_in_templates.h"
#include "services/gateway/chat/jinja/template.h"
#include "shared/checkpoint/template_sources.h"

namespace larder::gateway::chat {
namespace {

using jinja::Origin;
using jinja::Value;
using nlohmann::ordered_json;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Templates build control tokens from these, as in '<|' + role + '|>'.
constexpr std::array<std::string_view, 5> kRoles = {"system", "developer", "user", "assistant",
                                                    "tool"};

Value from_request(const ordered_json& json, int depth = 0) {
  if (depth > jinja::kMaxValueDepth) {
    jinja::fail("values nest past the limit of {}", jinja::kMaxValueDepth);
  }
  if (json.is_string()) return Value::string(json.get_ref<const std::string&>(), Origin::kRequest);
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned()) return Value::integer(json.get<std::uint64_t>());
  if (json.is_number_integer()) return Value::integer(json.get<std::int64_t>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (json.is_array()) {
    jinja::List list;
    for (const ordered_json& item : json) list.push(from_request(item, depth + 1));
    return Value(std::move(list));
  }
  if (!json.is_object()) return Value::none();
  jinja::Dict dict;
  for (auto it = json.begin(); it != json.end(); ++it) {
    dict.set(Value::string(it.key(), Origin::kRequest), from_request(*it, depth + 1));
  }
  return Value(std::move(dict));
}

Value with_trusted_role(const Value& message) {
  const Value key = Value::string("role");
  const Value* role = message.is_dict() ? message.dict().find(key) : nullptr;
  if (role == nullptr || !role->is_string() ||
      std::find(kRoles.begin(), kRoles.end(), role->view()) == kRoles.end()) {
    return message;
  }
  jinja::Dict trusted = message.dict();
  trusted.set(key, Value::string(role->view()));
  return Value(std::move(trusted));
}

jinja::Dict variables_of(const RenderInput& input) {
  jinja::Dict variables;
  variables.set(Value::string("documents"), Value::none());
  for (const auto& [name, token] : input.special_tokens) {
    variables.set(Value::string(name), Value::string(token));
  }
  if (input.kwargs != nullptr && !input.kwargs->is_null()) {
    const Value kwargs = from_request(*input.kwargs);
    for (const auto& [name, value] : kwargs.dict().entries()) variables.set(name, value);
  }
  jinja::List messages;
  if (input.messages != nullptr) {
    for (const ordered_json& message : *input.messages) {
      messages.push(with_trusted_role(from_request(message)));
    }
  }
  variables.set(Value::string("messages"), Value(std::move(messages)));
  variables.set(Value::string("tools"),
                input.tools != nullptr ? from_request(*input.tools) : Value::none());
  variables.set(Value::string("add_generation_prompt"),
                Value::boolean(input.add_generation_prompt));
  return variables;
}

std::shared_ptr<const jinja::Template> compile(std::string_view source) {
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  try {
    return std::make_shared<const jinja::Template>(source);
  } catch (const jinja::Error& error) {
    base::fail<TemplateError>("chat template: {}", error.what());
  }
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source,
                           const std::optional<std::string>& tool_use_source)
    : default_(compile(source)),
      tool_use_(tool_use_source ? compile(*tool_use_source) : default_),
      format_(recognise_format(tool_use_source.value_or("").append(source))) {}

text::MarkedText ChatTemplate::render(const RenderInput& input) const {
  const bool has_tools = input.tools != nullptr && !input.tools->is_null();
  try {
    return (has_tools ? tool_use_ : default_)->render(variables_of(input), input.now).release();
  } catch (const jinja::Raised& refusal) {
    throw ConversationRefused(refusal.what());
  } catch (const jinja::Error& error) {
    base::fail<TemplateError>("chat template: {}", error.what());
  }
}

std::optional<ChatTemplate> find_chat_template(const checkpoint::Checkpoint& checkpoint) {
  const checkpoint::TemplateSources sources = checkpoint::read_template_sources(checkpoint);
  if (!sources.normal) {
    const std::optional<std::string_view> built_in = built_in_template(sources.architecture);
    return built_in ? std::optional(ChatTemplate(*built_in)) : std::nullopt;
  }
  try {
    return ChatTemplate(*sources.normal, sources.tool_use);
  } catch (const TemplateError& error) {
    base::fail<TemplateError>("{}: {}", sources.file.string(), error.what());
  }
}

}  // namespace larder::gateway::chat
