#include "services/gateway/chat/json_types.h"

#include <nlohmann/json.hpp>
#include <set>

#include "services/gateway/chat/schema_references.h"
#include "shared/base/spelling.h"

namespace larder::gateway::chat {
namespace {

using Json = nlohmann::ordered_json;

JsonTypes named_type(const Json& name) {
  constexpr std::pair<const char*, JsonTypes> kNames[] = {
      {"string", kString},   {"integer", kInteger}, {"number", kInteger | kFraction},
      {"boolean", kBoolean}, {"null", kNull},       {"array", kArray},
      {"object", kObject}};
  for (const auto& [word, types] : kNames) {
    if (name == word) return types;
  }
  return 0;
}

class TypeFinder {
 public:
  explicit TypeFinder(const Json& root) : references(root) {}

  // At least the types of all the values that `schema` allows.
  JsonTypes types_of(const Json& schema, int depth = 0) {
    if (!schema.is_object() || depth == kDeepest) return schema == false ? 0 : kAnyType;
    const auto [known, is_new] = known_.try_emplace(&schema, kAnyType);
    if (!is_new) return known->second;
    JsonTypes types = declared_types(schema);
    for (const auto& [key, value] : schema.get_ref<const Json::object_t&>())
      types &= allowed_by(schema, key, value, depth + 1);
    if (schema.contains("nullable") && schema["nullable"] == true) types |= kNull;
    return known->second = types;
  }

  SchemaReferences references;

 private:
  static constexpr int kDeepest = 64;

  // 1.0 may be written as 1.
  static JsonTypes spellings(const Json& value) {
    return value.is_number_float() ? kInteger | kFraction : type_of(value);
  }

  JsonTypes allowed_by(const Json& schema, const std::string& key, const Json& value, int depth) {
    if (key == "const") return spellings(value);
    if (key == "not") return value == Json::object() ? 0 : kAnyType;
    if (key == "$ref") {
      const Json* target = references.target_of(schema);
      return target == nullptr ? kAnyType : types_of(*target, depth);
    }
    if (key != "enum" && key != "anyOf" && key != "oneOf" && key != "allOf") return kAnyType;
    JsonTypes some = 0, all = kAnyType;
    for (const Json& option : value) {
      const JsonTypes types = key == "enum" ? spellings(option) : types_of(option, depth);
      some |= types;
      all &= types;
    }
    return key == "allOf" ? all : some;
  }

  std::map<const Json*, JsonTypes> known_;
};

}  // namespace

JsonType type_of(const Json& value) {
  if (value.is_string()) return kString;
  if (value.is_number()) return value.is_number_float() ? kFraction : kInteger;
  if (value.is_boolean()) return kBoolean;
  return value.is_array() ? kArray : value.is_object() ? kObject : kNull;
}

JsonTypes declared_types(const Json& schema) {
  if (!schema.contains("type")) return kAnyType;
  JsonTypes types = 0;
  if (schema["type"].size() > 7) return types;  // there are no more
  for (const Json& name : schema["type"])
    types |= named_type(name);  // a string is a list of itself
  return types;
}

ParameterTypes parameter_types(const Json& schema) {
  TypeFinder finder(schema);
  // A mention that names no type, such as a mere `maxLength`, does not widen the others.
  const auto mention = [&](JsonTypes& types, const Json& of) {
    const JsonTypes own = finder.types_of(of);
    if (own != kAnyType) types |= own;
  };
  ParameterTypes found{{}, 0};
  std::set<const Json*> seen;
  for (std::vector<const Json*> open{&schema}; !open.empty();) {
    const Json* next = open.back();
    open.pop_back();
    if (next == nullptr || !next->is_object() || !seen.insert(next).second) continue;
    for (const auto& [key, value] : next->get_ref<const Json::object_t&>()) {
      if (key == "$ref") open.push_back(finder.references.target_of(*next));
      if (key == "then" || key == "else") open.push_back(&value);
      if (key == "additionalProperties") mention(found.others, value);
      if (key == "allOf" || key == "anyOf" || key == "oneOf" || key == "dependentSchemas") {
        for (const Json& option : value) open.push_back(&option);
      }
      if ((key != "properties" && key != "patternProperties") || !value.is_object()) continue;
      for (const auto& [name, of] : value.get_ref<const Json::object_t&>())
        mention(key == "properties" ? found.named[name] : found.others, of);
    }
  }
  for (auto& [name, types] : found.named) types = types == 0 ? kAnyType : types;
  if (found.others == 0) found.others = kAnyType;
  return found;
}

std::string typed_value(std::string_view text, JsonTypes types) {
  std::string_view word = base::trim(text);
  word = word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
  if (types == kString || !Json::accept(word)) return quote(text);
  const JsonType type = word[0] == '['   ? kArray
                        : word[0] == '{' ? kObject
                                         : type_of(Json::parse(word));
  // Quotes are part of a string, unless they keep it from being read as another value.
  if (type == kString && (types & kString) != 0) {
    const std::string inner = unquote(word);
    if (typed_value(inner, types) == quote(inner)) return quote(text);
  }
  return (types & kString) == 0 || (types & type) != 0 ? std::string(word) : quote(text);
}

std::string unquote(std::string_view json) {
  json = base::trim(json);
  return json.starts_with('"') && Json::accept(json) ? Json::parse(json).get<std::string>() : "";
}

std::string quote(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace larder::gateway::chat
