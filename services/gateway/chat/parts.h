// The parts of a request, each with an origin of its own. The origins in a rendered prompt then
// tell which parts it shows, however the template has trimmed or escaped them. One request owns it,
// and one thread at a time uses it.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "services/gateway/chat/jinja/text.h"

namespace larder::gateway::chat {

class Parts {
 public:
  // kStandIn is for MediaParts, which does its own checking.
  enum class Kind { kText, kAnswer, kReasoning, kCall, kArguments, kTool, kStandIn };

  // `value` is borrowed. `index` counts messages, or tools for kTool.
  jinja::Origin add(Kind kind, std::size_t index, const nlohmann::ordered_json& value);
  // The same for a string, which is returned with its origin.
  jinja::Text add_text(Kind kind, std::size_t index, const nlohmann::ordered_json& value);

  // Throws PartLeftOut for the first part that is missing, unless it may be: see may_be_missing().
  void check(const jinja::Text& prompt, std::string_view template_source) const;

 private:
  struct Part {
    Kind kind;
    std::size_t index;
    const nlohmann::ordered_json* value;
  };

  static bool may_be_missing(const Part& part, std::string_view template_source);

  std::vector<Part> parts_;
};

}  // namespace larder::gateway::chat
