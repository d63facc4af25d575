#include "services/gateway/chat/parts.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "services/gateway/chat/chat_template.h"
#include "services/gateway/chat/jinja/strings.h"

namespace larder::gateway::chat {
namespace {

using jinja::Origin;
using jinja::Text;
using Json = nlohmann::ordered_json;

constexpr auto kFirstPart = static_cast<std::size_t>(Origin::kFirstPart);
constexpr std::size_t kLongestMarker = 40;

Text stripped(std::string_view text) { return jinja::strip(Text(text), jinja::Side::kBoth); }

// Numbers have no origin, so arguments are known by their keys.
bool is_blank(const Json& value) {
  if (value.is_string()) return stripped(value.get_ref<const std::string&>()).empty();
  if (!value.is_object()) return value.is_null();
  return std::ranges::all_of(value.get_ref<const Json::object_t&>(), [](const auto& member) {
    return member.second.is_null() || stripped(member.first).empty();
  });
}

}  // namespace

Origin Parts::add(Kind kind, std::size_t index, const Json& value) {
  parts_.push_back({kind, index, &value});
  return static_cast<Origin>(kFirstPart + parts_.size() - 1);
}

Text Parts::add_text(Kind kind, std::size_t index, const Json& value) {
  if (!value.is_string()) return {};
  return Text(value.get_ref<const std::string&>(), add(kind, index, value));
}

// By its maker's design, a template drops reasoning, also where it is written into an answer, and
// takes a text such as /no_think as an order to itself.
bool Parts::may_be_missing(const Part& part, std::string_view template_source) {
  if (part.kind == Kind::kReasoning || part.kind == Kind::kStandIn || is_blank(*part.value))
    return true;
  if (part.kind != Kind::kText && part.kind != Kind::kAnswer) return false;
  const Text text = stripped(part.value->get_ref<const std::string&>());
  std::string_view marker = text.view().substr(0, kLongestMarker);
  if (part.kind == Kind::kAnswer && marker.starts_with('<')) {
    marker = marker.substr(0, marker.find('>') + 1);
  } else if (!marker.starts_with('/')) {
    return false;
  }
  return marker.size() > 2 && jinja::find(template_source, marker) != std::string_view::npos;
}

void Parts::check(const Text& prompt, std::string_view template_source) const {
  std::vector<bool> shown(parts_.size());
  for (const jinja::Span& span : prompt.spans()) {
    if (span.origin >= Origin::kFirstPart) {
      shown[static_cast<std::size_t>(span.origin) - kFirstPart] = true;
    }
  }
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const Part& part = parts_[i];
    if (shown[i] || may_be_missing(part, template_source)) continue;
    const char* field = part.kind == Kind::kTool ? "tools" : "messages";
    const char* what = part.kind == Kind::kTool        ? "function"
                       : part.kind == Kind::kCall      ? "call"
                       : part.kind == Kind::kArguments ? "arguments"
                                                       : "text";
    throw PartLeftOut(
        fmt::format("the model's chat template leaves out the {} of {}[{}]: {:.60}", what, field,
                    part.index, part.value->dump(-1, ' ', false, Json::error_handler_t::replace)),
        field);
  }
}

}  // namespace larder::gateway::chat
