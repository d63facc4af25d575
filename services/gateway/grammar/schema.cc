#include "services/gateway/grammar/schema.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "services/gateway/chat/json_types.h"
#include "shared/base/spelling.h"

namespace larder::gateway::grammar {
namespace {

using Json = Schema::Json;

constexpr std::string_view kAnnotations[] = {
    "$comment",    "$defs",         "$id",      "$schema",  "default",  "definitions", "deprecated",
    "description", "discriminator", "examples", "nullable", "readOnly", "title",       "writeOnly"};
constexpr std::size_t kLongestChain = 32;  // of references
constexpr double kLargestFractionBound = 1e6;

const Json& member_or(const Json& schema, const char* key, const Json& fallback) {
  const auto found = schema.find(key);
  return found != schema.end() ? *found : fallback;
}

const Json& anything() {
  static const Json kTrue = true;
  return kTrue;
}

const Json& list_at(const Json& schema, const char* key) {
  static const Json kEmpty = Json::array();
  const Json& list = member_or(schema, key, kEmpty);
  if (!list.is_array()) base::fail<SchemaError>("has '{}', which is not a list", key);
  return list;
}

std::uint32_t count_at(const Json& schema, const char* key, std::uint32_t fallback) {
  if (!schema.contains(key)) return fallback;
  if (!schema[key].is_number() || schema[key] < 0)
    base::fail<SchemaError>("has '{}', which is not a count", key);
  return static_cast<std::uint32_t>(std::min<double>(schema[key].get<double>(), kUnbounded));
}

bool lists_values(const Json& schema) {
  return schema.contains("const") || schema.contains("enum");
}

// The keyword under which it lists alternatives, if it does.
const char* alternatives_key(const Json& schema) {
  if (schema.contains("properties")) return nullptr;
  if (schema.contains("anyOf")) return "anyOf";
  if (schema.contains("oneOf")) return "oneOf";
  return list_at(schema, "allOf").size() == 1 ? "allOf" : nullptr;
}

// Whether each requires another constant under one name, so that no value matches two.
bool are_tagged(const Json& options) {
  std::set<std::string> names, tags;
  for (const Json& option : options) {
    const Json& properties = member_or(option, "properties", anything());
    const Json& required = list_at(option, "required");
    if (required.empty() || !required[0].is_string()) return false;
    const Json& first =
        member_or(properties, required[0].get_ref<const std::string&>().c_str(), anything());
    if (!first.contains("const")) return false;
    names.insert(required[0].dump());
    tags.insert(first["const"].dump());
  }
  return names.size() == 1 && tags.size() == options.size();
}

}  // namespace

Schema::Schema(Builder& builder, const JsonRules& json, const Json& root, bool strict)
    : b_(builder), json_(json), root_(root), strict_(strict) {}

void Schema::check_unused(const Json& schema, const Keywords& used) const {
  if (!strict_ || !schema.is_object()) return;
  for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
    const bool says_nothing = (key == "uniqueItems" && value == false) ||
                              (key == "propertyNames" && value == Json{{"type", "string"}});
    if (says_nothing || key.starts_with("x-") || std::ranges::count(used, key) > 0 ||
        std::ranges::count(kAnnotations, key) > 0)
      continue;
    base::fail<SchemaError>(
        "has the keyword '{:.40}', which cannot be enforced there; remove it, or 'strict'", key);
  }
}

const Json& Schema::target_of(const Json& schema) const {
  check_unused(schema, {"$ref"});
  const Json* target = chat::find_reference(root_, schema["$ref"]);
  if (target == nullptr)
    base::fail<SchemaError>("has the $ref {:.80}, which points to no part of it",
                            schema["$ref"].dump());
  return *target;
}

const Json& Schema::resolve(const Json& schema) const {
  const Json* found = &schema;
  for (std::size_t i = 0; found->contains("$ref"); ++i) {
    if (i == kLongestChain)
      base::fail<SchemaError>("has a chain of more than {} references", kLongestChain);
    found = &target_of(*found);
  }
  return *found;
}

RuleId Schema::reference(const Json& schema) {
  const auto [found, is_new] = targets_.try_emplace(&target_of(schema));
  if (is_new) {
    found->second = b_.choice({});
    promised_.push_back(found->first);
  }
  return found->second;
}

void Schema::finish() {
  while (!promised_.empty()) {
    const Json* target = promised_.back();
    promised_.pop_back();
    b_.add_option(targets_.at(target), value(*target));
  }
}

RuleId Schema::literals(const Json& schema, bool unquoted) {
  const bool single = schema.contains("const");
  const bool in_enum = !single || std::ranges::count(list_at(schema, "enum"), schema["const"]) > 0;
  check_unused(schema, {"const", in_enum ? "enum" : "", "type"});
  const chat::JsonTypes types = chat::declared_types(schema);
  std::vector<RuleId> options;
  const auto add = [&](const Json& value) {
    if ((chat::type_of(value) & types) == 0 || (unquoted && !value.is_string())) return;
    options.push_back(b_.text(unquoted ? value.get<std::string>() : value.dump()));
  };
  if (single) add(schema["const"]);
  if (!single) std::ranges::for_each(list_at(schema, "enum"), add);
  return b_.choice(options);
}

RuleId Schema::value(const Json& schema) {
  if (schema.is_boolean()) return schema == true ? json_.any : b_.choice({});
  if (!schema.is_object())
    base::fail<SchemaError>("has {:.40} in place of a schema", schema.dump());
  const RuleId rule = not_null(schema);
  const bool nullable = schema.contains("nullable") && schema["nullable"] == true;
  return nullable ? b_.choice({rule, b_.text("null")}) : rule;
}

RuleId Schema::not_null(const Json& schema) {
  if (schema.contains("not") && schema["not"] == Json::object()) return b_.choice({});
  if (schema.contains("$ref")) return reference(schema);
  if (lists_values(schema)) return literals(schema, false);
  const char* key = alternatives_key(schema);
  if (key == nullptr) return typed(schema);
  const bool may_overlap = std::string_view(key) == "oneOf" && !schema.contains("discriminator") &&
                           !are_tagged(list_at(schema, key));
  check_unused(schema, {may_overlap ? "" : key});
  std::vector<RuleId> options;
  for (const Json& option : list_at(schema, key)) options.push_back(value(option));
  return b_.choice(options);
}

RuleId Schema::typed(const Json& schema) {
  chat::JsonTypes types = chat::declared_types(schema);
  if (types == 0)
    base::fail<SchemaError>("has the type {:.40}, which JSON lacks", schema["type"].dump());
  if (!schema.contains("type") && schema.contains("properties")) types = chat::kObject;
  Keywords used{"type",     "minLength", "maxLength",  "items",    "prefixItems",
                "minItems", "maxItems",  "properties", "required", "additionalProperties"};
  std::vector<RuleId> options;
  if ((types & chat::kString) != 0)
    options.push_back(
        json_.string(count_at(schema, "minLength", 0), count_at(schema, "maxLength", kUnbounded)));
  if ((types & chat::kInteger) != 0)
    options.push_back(number(schema, (types & chat::kFraction) != 0, used));
  if ((types & chat::kBoolean) != 0)
    options.push_back(b_.choice({b_.text("true"), b_.text("false")}));
  if ((types & chat::kNull) != 0) options.push_back(b_.text("null"));
  if ((types & chat::kArray) != 0) options.push_back(array(schema));
  if ((types & chat::kObject) != 0) options.push_back(object(schema, used));
  check_unused(schema, used);
  return b_.choice(options);
}

RuleId Schema::number(const Json& schema, bool fractions, Keywords& used) const {
  const std::size_t before = used.size();
  // The upper bound is the lower one of the negated number.
  const auto lowest = [&](const char* inclusive, const char* exclusive, int sign) {
    Bound bound{-JsonRules::kLargestInteger};
    for (const char* key : {inclusive, exclusive}) {
      if (!member_or(schema, key, anything()).is_number()) continue;
      const double given = sign * schema[key].get<double>(), whole = std::ceil(given);
      const bool is_beyond = given < -JsonRules::kLargestInteger * 1.0;
      const double largest = fractions ? kLargestFractionBound : 0x1p53;
      if (!is_beyond && (std::fabs(given) > largest || (fractions && whole != given))) continue;
      used.emplace_back(key);
      if (!is_beyond && static_cast<std::int64_t>(whole) >= bound.value)
        bound = {static_cast<std::int64_t>(whole), key == exclusive && whole == given};
    }
    return bound;
  };
  const Bound low = lowest("minimum", "exclusiveMinimum", 1),
              high = lowest("maximum", "exclusiveMaximum", -1);
  if (used.size() == before) return fractions ? json_.number : json_.integer;
  return json_.number_within(low, {-high.value, high.exclusive}, fractions);
}

RuleId Schema::array(const Json& schema) {
  const std::uint32_t least = count_at(schema, "minItems", 0),
                      most = count_at(schema, "maxItems", kUnbounded);
  const Json& items = member_or(schema, "items", anything());
  const Json& prefix = items.is_array() ? items : list_at(schema, "prefixItems");  // as in draft 7
  const RuleId item = items.is_array() ? b_.choice({}) : value(items);
  const std::uint32_t fixed = std::min<std::size_t>(prefix.size(), most);
  if (fixed == 0) return json_.enclose("[]", b_.list(item, json_.comma, least, most));
  std::vector<RuleId> parts;
  parts.reserve(fixed + 1);
  for (std::uint32_t i = 0; i < fixed; ++i)
    parts.push_back(i == 0 ? value(prefix[i]) : b_.sequence({json_.comma, value(prefix[i])}));
  parts.push_back(b_.repeat(b_.sequence({json_.comma, item}), std::max(least, fixed) - fixed,
                            most == kUnbounded ? most : most - fixed));
  return json_.enclose("[]", least > most ? b_.choice({}) : b_.sequence(parts));
}

RuleId Schema::object(const Json& schema, Keywords& used) {
  if (schema.contains("properties") || schema.contains("required")) {
    return json_.enclose(
        "{}", properties(schema, json_.comma, [this](const std::string& name, const Json& of) {
          return json_.member(b_.text(chat::quote(name)), value(of));
        }));
  }
  // A key may repeat, so no more than one can be promised.
  const std::uint32_t least = count_at(schema, "minProperties", 0);
  used.insert(used.end(), {"maxProperties", least <= 1 ? "minProperties" : ""});
  const RuleId member = json_.member(json_.string(0, kUnbounded),
                                     value(member_or(schema, "additionalProperties", anything())));
  return json_.enclose(
      "{}", b_.list(member, json_.comma, least, count_at(schema, "maxProperties", kUnbounded)));
}

RuleId Schema::properties(const Json& schema, RuleId separator, const MakeMember& make) {
  std::set<std::string> required;
  for (const Json& name : list_at(schema, "required")) {
    if (!name.is_string()) base::fail<SchemaError>("has a 'required' that is not a list of names");
    required.insert(name.get<std::string>());
  }
  std::vector<std::pair<RuleId, bool>> members;
  if (schema.contains("properties")) {
    if (!schema["properties"].is_object())
      base::fail<SchemaError>("has 'properties', which is not an object");
    for (const auto& [name, of] : schema["properties"].get_ref<const Json::object_t&>())
      members.emplace_back(make(name, of), required.erase(name) > 0);
  }
  for (const std::string& name : required)
    members.emplace_back(make(name, member_or(schema, "additionalProperties", anything())), true);

  // From the last one back: the members from here on, as an object's first and after another.
  RuleId first = b_.text(""), later = first;
  for (auto member = members.rbegin(); member != members.rend(); ++member) {
    const RuleId with = b_.sequence({member->first, later}), after = b_.sequence({separator, with});
    first = member->second ? with : b_.choice({with, first});
    later = member->second ? after : b_.choice({after, later});
  }
  return first;
}

RuleId Schema::members(const Json& schema, RuleId separator, const MakeMember& make) {
  check_unused(resolve(schema), {"type", "properties", "required", "additionalProperties"});
  return properties(resolve(schema), separator, make);
}

RuleId Schema::bare(const Json& schema, std::string_view end) {
  if (lists_values(schema)) return b_.sequence({literals(schema, true), b_.text(end)});
  if (!schema.contains("minLength") && !schema.contains("maxLength"))
    return b_.until(base::trim(end));
  const RuleId character = b_.choice({json_.raw_character, b_.text("\n")});
  return b_.sequence({b_.repeat(character, count_at(schema, "minLength", 0),
                                count_at(schema, "maxLength", kUnbounded)),
                      b_.text(end)});
}

RuleId Schema::bare_string(const Json& schema, std::string_view end) {
  const Json& own = resolve(schema);
  if (!lists_values(own)) check_unused(own, {"type", "minLength", "maxLength"});
  return bare(own, end);
}

// Alternatives within alternatives are left to value(), which quotes them.
RuleId Schema::bare_strings_among(const Json& schema, std::string_view end) {
  std::vector<RuleId> options;
  const auto add = [&](const Json& option) {
    if (option != false && alternatives_key(option) == nullptr &&
        (chat::allowed_types(root_, option) & chat::kString) != 0)
      options.push_back(bare(option, end));
  };
  const Json& own = resolve(schema);
  add(own);
  if (const char* key = lists_values(own) ? nullptr : alternatives_key(own)) {
    for (const Json& option : list_at(own, key)) add(resolve(option));
  }
  return b_.choice(options);
}

}  // namespace larder::gateway::grammar
