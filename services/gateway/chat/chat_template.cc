#include "services/gateway/chat/chat_template.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "services/gateway/chat/adapter.h"
#include "services/gateway/chat/built_in_templates.h"
#include "services/gateway/chat/jinja/json.h"
#include "services/gateway/chat/probe.h"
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

std::shared_ptr<const Variant> load(std::string_view source, const OutputFormat& format,
                                    const MediaMarkers& markers, bool with_tools) {
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  const auto variant = std::make_shared<Variant>(
      Variant{std::string(source), jinja::Template(source), format, markers, Abilities()});
  probe(*variant, with_tools);
  return variant;
}

template <typename Action>
auto with_template_errors(const Action& action) {
  try {
    return action();
  } catch (const jinja::Raised& refusal) {
    throw ConversationRefused(refusal.what());
  } catch (const jinja::Error& error) {
    base::fail<TemplateError>("chat template: {}", error.what());
  }
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source,
                           const std::optional<std::string>& tool_use_source,
                           const MediaMarkers& markers) {
  const OutputFormat format = format_for_template(tool_use_source.value_or("").append(source));
  with_template_errors([&] {
    without_tools_ = load(source, format, markers, false);
    with_tools_ =
        load(tool_use_source ? std::string_view(*tool_use_source) : source, format, markers, true);
  });
}

text::MarkedText ChatTemplate::render(const RenderInput& input) const {
  return with_template_errors([&] {
    jinja::List messages;
    if (input.messages != nullptr) {
      for (const ordered_json& message : *input.messages) {
        messages.push(with_trusted_role(jinja::from_json(message, Origin::kRequest)));
      }
    }
    const Value tools =
        input.tools != nullptr ? jinja::from_json(*input.tools, Origin::kRequest) : Value::none();
    return variant_for(input)
        .compiled.render(variables_of(input, std::move(messages), tools), input.now)
        .release();
  });
}

RenderedPrompt ChatTemplate::render_adapted(const RenderInput& input) const {
  return with_template_errors([&] { return adapt_and_render(variant_for(input), input); });
}

const OutputFormat& ChatTemplate::format() const { return without_tools_->format; }

const ReasoningLayout& ChatTemplate::reasoning_layout() const {
  return without_tools_->can.reasoning_layout;
}

const Variant& ChatTemplate::variant_for(const RenderInput& input) const {
  return input.tools != nullptr && !input.tools->is_null() ? *with_tools_ : *without_tools_;
}

std::optional<ChatTemplate> find_chat_template(const checkpoint::Checkpoint& checkpoint,
                                               const MediaMarkers& markers) {
  const checkpoint::TemplateSources sources = checkpoint::read_template_sources(checkpoint);
  if (!sources.normal) {
    const std::optional<std::string_view> built_in = built_in_template(sources.architecture);
    return built_in ? std::optional(ChatTemplate(*built_in, std::nullopt, markers)) : std::nullopt;
  }
  try {
    return ChatTemplate(*sources.normal, sources.tool_use, markers);
  } catch (const TemplateError& error) {
    base::fail<TemplateError>("{}: {}", sources.file.string(), error.what());
  }
}

}  // namespace larder::gateway::chat
