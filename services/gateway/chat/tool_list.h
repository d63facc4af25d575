// A request's tools, and where each stands: at the top of the prompt, or if it is deferred, in the
// result that loads it. One request owns it, and one thread at a time uses it.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "services/gateway/chat/turns.h"

namespace larder::gateway::chat {

class ToolList {
 public:
  // Borrows all three.
  ToolList(const Variant& variant, const RenderInput& input, Parts& parts);

  // Puts the tools that `references` names into the result, unless the prompt already has them.
  void load(const nlohmann::ordered_json& references, Turn& result);

  // The template's variable, once every result is read.
  jinja::Value variable() const;
  // What the system message must say of the tools, which is nothing if the template shows them.
  jinja::Text offer() const;

 private:
  jinja::Value read(std::size_t index, bool deferred);

  const Variant& variant_;
  const nlohmann::ordered_json* given_;
  Parts& parts_;
  std::vector<jinja::Value> listed_;
  std::map<std::string, std::size_t> waiting_;  // the deferred tools that no result has loaded yet
};

}  // namespace larder::gateway::chat
