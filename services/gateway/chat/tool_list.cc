#include "services/gateway/chat/tool_list.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "services/gateway/chat/jinja/json.h"
#include "services/gateway/chat/jinja/strings.h"
#include "services/gateway/chat/tool_text.h"

namespace larder::gateway::chat {
namespace {

using jinja::Origin;
using jinja::Text;
using jinja::Value;
using Json = nlohmann::ordered_json;

std::string name_of(const Json& tool) { return text_member(member(tool, "function"), "name"); }

bool is_deferred(const Json& tool) {
  return member(member(tool, "function"), "defer_loading") == true;
}

// No protocol says which tool loads others. Clients call it ToolSearch, tool_search or the like.
bool may_load_tools(const Json& tool) {
  const Text name = jinja::change_case(Text(name_of(tool)), jinja::Case::kLower);
  const auto has = [&name](const char* word) {
    return name.view().find(word) != std::string_view::npos;
  };
  return !is_deferred(tool) && has("tool") && (has("search") || has("find") || has("load"));
}

std::set<std::string> referenced_in(const Json& messages) {
  std::set<std::string> names;
  for (const Json& message : messages) {
    for (const Json& name : member(message, "tool_references")) {
      if (name.is_string()) names.insert(name.get<std::string>());
    }
  }
  return names;
}

// Templates that write a schema as source code join these keywords to strings, or search them.
void give_assumed_types(Json& schema) {
  if (!schema.is_object()) return;
  if ((schema.contains("enum") || schema.contains("oneOf")) && schema.contains("default") &&
      !schema["default"].is_string()) {
    schema["default"] = schema["default"].dump();
  }
  if (!member(schema, "description").is_string()) schema.erase("description");
  if (!member(schema, "required").is_array()) schema.erase("required");
  if (schema.contains("items")) give_assumed_types(schema["items"]);
  for (const char* key : {"properties", "oneOf"}) {
    if (!schema.contains(key)) continue;
    for (Json& inner : schema[key]) give_assumed_types(inner);
  }
}

void fill_in(Json& function) {
  if (!function["description"].is_string()) function["description"] = "";
  Json& parameters = function["parameters"];
  if (!parameters.is_object()) parameters = {{"type", "object"}};
  if (!parameters.contains("properties")) parameters["properties"] = Json::object();
}

Value function_of(const Value& tool) { return *tool.dict().find(Value::string("function")); }

}  // namespace

ToolList::ToolList(const Variant& variant, const RenderInput& input, Parts& parts)
    : variant_(variant),
      given_(input.tools != nullptr && input.tools->is_array() ? input.tools : nullptr),
      parts_(parts) {
  if (given_ == nullptr) return;
  const std::set<std::string> referenced = referenced_in(*input.messages);
  const bool can_load = !referenced.empty() || std::ranges::any_of(*given_, may_load_tools);
  for (std::size_t i = 0; i < given_->size(); ++i) {
    const std::string name = name_of((*given_)[i]);
    const bool needed = !can_load || (name == input.chosen_tool && !referenced.contains(name));
    if (is_deferred((*given_)[i]) && !needed) {
      waiting_.emplace(name, i);
    } else {
      listed_.push_back(read(i, false));
    }
  }
}

Value ToolList::read(std::size_t index, bool deferred) {
  const Json& given = (*given_)[index];
  Json tool = given;
  if (!variant_.can.bare_tools) tool.emplace("type", "function");
  Json& function = tool["function"];
  if (!deferred) function.erase("defer_loading");
  if (!variant_.can.bare_tools) fill_in(function);
  if (!variant_.can.any_schema && function.contains("parameters")) {
    give_assumed_types(function["parameters"]);
  }
  const Json& name = member(member(given, "function"), "name");
  return jinja::from_json(tool, parts_.add(Parts::Kind::kTool, index, name));
}

void ToolList::load(const Json& references, Turn& result) {
  std::vector<std::string> names;
  for (const Json& name : references) {
    if (name.is_string()) names.push_back(name.get<std::string>());
  }
  // The template's own way has room for nothing but the tools.
  const bool own_way =
      variant_.can.tool_references && result.text.empty() && !listed_.empty() &&
      std::ranges::all_of(names, [&](const std::string& name) { return waiting_.contains(name); });
  for (const std::string& name : names) {
    const auto waiting = waiting_.extract(name);
    if (own_way && waiting) {
      listed_.push_back(read(waiting.mapped(), true));
      result.loaded_tools.push_back(name);
    } else if (waiting) {
      Text text("This function can now be called:\n", Origin::kRequest);
      join(result.text, text.append(json_text(function_of(read(waiting.mapped(), false)))));
    } else if (!own_way) {
      join(result.text, Text("Function: " + name, Origin::kRequest));
    }
  }
}

Value ToolList::variable() const {
  if (given_ == nullptr || !variant_.can.tools) return Value::none();
  return Value(jinja::List(jinja::List::Type::kList, listed_));
}

Text ToolList::offer() const {
  if (given_ == nullptr || variant_.can.tools) return {};
  std::vector<Value> functions(listed_.size());
  std::ranges::transform(listed_, functions.begin(), function_of);
  return offer_tools(variant_.format, functions);
}

}  // namespace larder::gateway::chat
