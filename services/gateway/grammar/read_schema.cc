#include "services/gateway/grammar/read_schema.h"

#include <algorithm>
#include <set>

#include "services/gateway/chat/schema_references.h"
#include "services/gateway/grammar/formats.h"

namespace larder::gateway::grammar {
namespace {

using enum Term::Kind;
using Literals = std::vector<Literal>;

// A schema, and the JSON pointer by which errors name it.
struct Node {
  // A null counts as absent: some libraries write one for each field that is unset.
  const Json* find(const char* key) const {
    const auto found = schema.find(key);
    return found == schema.end() || found->is_null() ? nullptr : &*found;
  }

  Node child(std::string_view key, const Json& value) const {
    constexpr std::size_t kLongestPath = 160;
    std::string longer = fmt::format("{}/{:.60}", path, key);
    if (longer.size() > kLongestPath)
      longer = "..." +
               longer.substr(longer.find('/', std::min(longer.size() - kLongestPath, path.size())));
    return {value, std::move(longer)};
  }

  std::string origin(std::string_view key) const { return fmt::format("'{}' at {}", key, path); }

  [[noreturn]] void refuse(std::string_view key, std::string_view why) const {
    base::fail<SchemaError>("has {}, which {}", origin(key), why);
  }

  // Null if it is absent.
  const Json* typed(const char* key, bool (Json::*is_right)() const, std::string_view what) const {
    const Json* value = find(key);
    if (value != nullptr && !(value->*is_right)()) refuse(key, fmt::format("is not {}", what));
    return value;
  }

  std::optional<std::uint32_t> count(const char* key) const {
    const Json* value = typed(key, &Json::is_number, "a count");
    if (value == nullptr) return std::nullopt;
    if (*value < 0) refuse(key, "is not a count");
    return static_cast<std::uint32_t>(std::min<double>(value->get<double>(), kUnbounded));
  }

  std::vector<Node> list(const char* key) const {
    std::vector<Node> items;
    const Json* value = typed(key, &Json::is_array, "a list");
    for (std::size_t i = 0; value != nullptr && i < value->size(); ++i)
      items.push_back(child(key, *value).child(std::to_string(i), (*value)[i]));
    return items;
  }

  std::vector<std::pair<std::string, Node>> map(const char* key) const {
    std::vector<std::pair<std::string, Node>> members;
    const Json* value = typed(key, &Json::is_object, "an object");
    if (value == nullptr) return members;
    for (const auto& [name, of] : value->get_ref<const Json::object_t&>())
      members.emplace_back(name, child(key, *value).child(name, of));
    return members;
  }

  const Json& schema;
  std::string path;
};

class Reader {
 public:
  Reader(Terms& terms, const Json& root) : terms_(terms), references_(root) {
    const Json* draft = Node{root}.find("$schema");
    is_before_2019_ = draft != nullptr && draft->dump().find("/draft-0") != std::string::npos;
  }

  Literal read_all(const Json& root) {
    const Literal literal = promise({root, "#"});
    while (!promised_.empty()) {
      const Node node = std::move(promised_.back());
      promised_.pop_back();
      terms_.define(targets_.at(&node.schema), read(node));
    }
    for (const auto& [schema, target] : targets_) check_for_cycle(target);
    return literal;
  }

 private:
  Literal promise(const Node& node) {
    const auto [found, is_new] = targets_.try_emplace(&node.schema);
    if (is_new) {
      found->second = terms_.forward("a '$ref' to " + node.path);
      promised_.push_back(node);
    }
    return found->second;
  }

  void check_for_cycle(Literal literal) {
    const Work::Level level(terms_.work());
    const Term& term = terms_[literal];
    if (term.kind != kAll && term.kind != kAny && term.kind != kWhen) return;
    const auto [is_done, is_new] = visited_.try_emplace(&term, false);
    if (!is_new && !is_done->second) terms_.refuse(literal, "leads back to itself in a circle");
    if (!is_new) return;
    for (const Literal part : term.parts) check_for_cycle(part);
    is_done->second = true;
  }

  Node target_of(const Node& node) {
    const Json* target = references_.target_of(node.schema);
    const Json& reference = *node.typed("$ref", &Json::is_string, "a string");
    std::string path = fmt::format("{:.120}", reference.get_ref<const std::string&>());
    if (target == nullptr) node.refuse("$ref", "points to no part of it: " + path);
    return {*target, std::move(path)};
  }

  Literal add(const Node& node, const char* key, Term term) {
    term.origin = node.origin(key);
    return terms_.add(std::move(term));
  }

  Literal type(chat::JsonTypes types) { return terms_.add({.kind = kType, .types = types}); }

  Literal when(const Node& node, chat::JsonTypes types, Literals parts) {
    return terms_.add({.kind = kWhen,
                       .parts = std::move(parts),
                       .types = types,
                       .origin = "the subschema at " + node.path});
  }

  Literal read(const Node& node) {
    const Work::Level level(terms_.work());
    if (node.schema.is_boolean()) return node.schema == true ? kTrue : kFalse;
    if (!node.schema.is_object())
      base::fail<SchemaError>("has {:.40} in place of a schema at {}", node.schema.dump(),
                              node.path);
    terms_.work().spend(100 + 20 * node.schema.size());
    for (const char* key : {"$dynamicRef", "$recursiveRef"}) {
      if (node.find(key) != nullptr) node.refuse(key, "is not supported");
    }
    Literal all = terms_.add({.kind = kAll,
                              .parts = {types(node), constants(node), applicators(node),
                                        string(node), number(node), array(node), object(node)},
                              .origin = "the subschema at " + node.path});
    if (node.find("$ref") != nullptr) {
      // The older drafts ignore what stands beside a reference, so it cannot be what a value
      // violates.
      if (is_before_2019_ && all != kTrue) all = terms_.add({kPrefer, {all}});
      all = add(node, "$ref", {kAll, {promise(target_of(node)), all}});
    }
    const Json* nullable = node.find("nullable");  // OpenAPI's
    if (nullable == nullptr || *nullable != true) return all;
    return add(node, "nullable", {kAny, {type(chat::kNull), all}});
  }

  // `fallback` if there is no such keyword.
  Literal read(const Node& node, const char* key, Literal fallback = kTrue) {
    const Json* value = node.find(key);
    return value == nullptr ? fallback : read(node.child(key, *value));
  }

  Literals read_list(const Node& node, const char* key) {
    Literals parts;
    for (const Node& item : node.list(key)) parts.push_back(read(item));
    return parts;
  }

  Literal types(const Node& node) {
    const Json* names = node.find("type");
    if (names == nullptr) return kTrue;
    const chat::JsonTypes types = chat::declared_types(node.schema);
    if (types == 0)
      node.refuse("type", fmt::format("is {:.40}, a type that JSON lacks", names->dump()));
    if ((types & kNumber) != chat::kInteger) return type(types);
    return terms_.all({type(types | kNumber), when(node, kNumber, {terms_.whole()})});
  }

  Literal one_of_values(const Node& node, const char* key, std::span<const Json> values) {
    const Work::Level level(terms_.work());
    Literals options;
    std::map<chat::JsonTypes, std::vector<Json>> scalars;
    for (const Json& value : values) {
      terms_.work().spend(40);
      if (value.is_structured()) options.push_back(structure(node, key, value));
      if (!value.is_structured()) scalars[type_among_terms(value)].push_back(value);
    }
    for (auto& [types, list] : scalars) {
      std::sort(list.begin(), list.end(), is_before);
      options.push_back(
          add(node, key, {.kind = kValues, .values = std::move(list), .types = types}));
    }
    return add(node, key, {kAny, std::move(options)});
  }

  // An array or an object that equals `value`.
  Literal structure(const Node& node, const char* key, const Json& value) {
    const auto size = static_cast<std::uint32_t>(value.size());
    Literals parts;
    std::vector<Json> names;
    for (const auto& [name, item] : value.items()) {
      const Literal equal = one_of_values(node, key, {&item, 1});
      const auto place = static_cast<std::uint32_t>(parts.size());
      parts.push_back(value.is_array() ? items(node, key, equal, 1, place, place + 1)
                                       : terms_.has(name, equal));
      names.emplace_back(name);
    }
    parts.push_back(value.is_array() ? !items(node, key, kTrue, size + 1)
                                     : others(node, key, names, {}, kFalse));
    return terms_.all(
        {type(chat::type_of(value)), when(node, chat::type_of(value), std::move(parts))});
  }

  Literal constants(const Node& node) {
    Literals parts;
    if (node.schema.contains("const"))
      parts.push_back(one_of_values(node, "const", {&node.schema["const"], 1}));
    if (const Json* values = node.typed("enum", &Json::is_array, "a list"))
      parts.push_back(one_of_values(node, "enum", values->get_ref<const Json::array_t&>()));
    return terms_.all(std::move(parts));
  }

  // That exactly one of `options` holds, and that none does. Halving keeps the terms' size linear.
  std::pair<Literal, Literal> one_and_none(const Node& node, std::span<const Literal> options) {
    if (options.empty()) return {kFalse, kTrue};
    if (options.size() == 1) return {options[0], !options[0]};
    const auto [one_left, none_left] = one_and_none(node, options.first(options.size() / 2));
    const auto [one_right, none_right] = one_and_none(node, options.subspan(options.size() / 2));
    return {add(node, "oneOf",
                {kAny, {terms_.all({one_left, none_right}), terms_.all({one_right, none_left})}}),
            terms_.all({none_left, none_right})};
  }

  Literal either(const Node& node, const char* key, Literal test, Literal yes, Literal no) {
    if (yes == no) return yes;
    return add(node, key, {kAny, {terms_.all({test, yes}), terms_.all({!test, no})}});
  }

  Literal applicators(const Node& node) {
    Literals parts = read_list(node, "allOf");

    if (node.find("anyOf") != nullptr)
      parts.push_back(add(node, "anyOf", {kAny, read_list(node, "anyOf")}));
    if (node.find("oneOf") != nullptr)
      parts.push_back(one_and_none(node, read_list(node, "oneOf")).first);
    parts.push_back(!read(node, "not", kFalse));
    if (node.find("if") != nullptr) {
      const Literal test = read(node, "if"), yes = read(node, "then"), no = read(node, "else");
      parts.push_back(either(node, "if", test, yes, no));
    }
    return terms_.all(std::move(parts));
  }

  // From the keywords for the least and the most of what `counted` counts.
  void add_counts(Literals& parts, const Node& node, const char* least_key, const char* most_key,
                  Term counted) {
    if (const auto least = node.count(least_key)) {
      counted.count = *least;
      parts.push_back(add(node, least_key, counted));
    }
    if (const auto most = node.count(most_key); most && *most < kUnbounded) {
      counted.count = *most + 1;
      parts.push_back(!add(node, most_key, counted));
    }
  }

  Literal string(const Node& node) {
    Literals parts;
    add_counts(parts, node, "minLength", "maxLength", {kLength});
    const Json* pattern = node.typed("pattern", &Json::is_string, "a string");
    if (pattern != nullptr)
      parts.push_back(add(node, "pattern", {kPattern, {}, pattern->get<std::string>()}));
    const Json* format = node.typed("format", &Json::is_string, "a string");
    // zod names formats of its own, such as "cuid", beside the pattern that defines them.
    if (format != nullptr && !is_descriptive_format(format->get<std::string>()) &&
        (pattern == nullptr || find_format(format->get<std::string>())))
      parts.push_back(add(node, "format", {kFormat, {}, format->get<std::string>()}));
    // This length is all that tells Pydantic's HttpUrl from any other URI.
    if (format != nullptr && *format == "uri" && node.count("maxLength") == 2083U)
      parts.push_back(terms_.add({kPrefer, {add(node, "format", {kPattern, {}, "^https?:"})}}));
    return when(node, chat::kString, std::move(parts));
  }

  void add_bounds(Literals& parts, const Node& node, const char* inclusive, const char* exclusive,
                  Term::Kind within, Term::Kind beyond) {
    const Json* strict = node.find(exclusive);
    if (const Json* bound = node.typed(inclusive, &Json::is_number, "a number")) {
      const bool is_strict = strict != nullptr && *strict == true;  // as in draft 4
      const Literal side = add(node, inclusive, {is_strict ? within : beyond, {}, {}, {*bound}});
      parts.push_back(is_strict ? side : !side);
    }
    if (strict == nullptr || strict->is_boolean()) return;
    if (!strict->is_number()) node.refuse(exclusive, "is not a number");
    parts.push_back(add(node, exclusive, {within, {}, {}, {*strict}}));
  }

  Literal number(const Node& node) {
    Literals parts;
    add_bounds(parts, node, "minimum", "exclusiveMinimum", kAbove, kBelow);
    add_bounds(parts, node, "maximum", "exclusiveMaximum", kBelow, kAbove);
    if (const Json* factor = node.typed("multipleOf", &Json::is_number, "a number")) {
      if (*factor <= 0) node.refuse("multipleOf", "is not positive");
      parts.push_back(add(node, "multipleOf", {kMultiple, {}, {}, {*factor}}));
    }
    return when(node, kNumber, std::move(parts));
  }

  Literal items(const Node& node, const char* key, Literal item, std::uint32_t count,
                std::uint32_t first = 0, std::uint32_t end = kUnbounded) {
    return add(node, key,
               {.kind = kItems, .parts = {item}, .count = count, .first = first, .end = end});
  }

  // The schemas whose keywords count as having evaluated a part of the value, for `key`.
  std::vector<Node> evaluating(const Node& node, const char* key) {
    std::vector<Node> nodes{node};
    std::set<const Json*> seen{&node.schema};
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      terms_.work().spend(100 + 20 * nodes[i].schema.size());
      for (const char* other : {"anyOf", "oneOf", "if", "dependentSchemas", "contains"}) {
        if (nodes[i].find(other) != nullptr)
          node.refuse(key, fmt::format("is not supported together with '{}'", other));
      }
      std::vector<Node> more = nodes[i].list("allOf");
      if (nodes[i].find("$ref") != nullptr) more.push_back(target_of(nodes[i]));
      for (Node& next : more) {
        if (seen.insert(&next.schema).second) nodes.push_back(std::move(next));
      }
    }
    return nodes;
  }

  // The keywords for the first items and for the rest, which draft 2020-12 renamed.
  static std::pair<const char*, const char*> item_keys(const Node& node) {
    const Json* items = node.find("items");
    if (items != nullptr && items->is_array()) return {"items", "additionalItems"};
    return {"prefixItems", "items"};
  }

  Literal unevaluated_items(const Node& node) {
    constexpr const char* kKey = "unevaluatedItems";
    const Literal rest = read(node, kKey);
    if (rest == kTrue) return kTrue;
    std::size_t first = 0;
    for (const Node& one : evaluating(node, kKey)) {
      const auto [prefix_key, rest_key] = item_keys(one);
      if (one.find(rest_key) != nullptr ||
          (&one.schema != &node.schema && one.find(kKey) != nullptr))
        return kTrue;
      first = std::max(first, one.list(prefix_key).size());
    }
    return !items(node, kKey, !rest, 1, first);
  }

  Literal array(const Node& node) {
    Literals parts{unevaluated_items(node)};
    add_counts(parts, node, "minItems", "maxItems", {kItems, {kTrue}});
    const auto [prefix_key, rest_key] = item_keys(node);
    std::uint32_t place = 0;
    for (const Literal item : read_list(node, prefix_key)) {
      parts.push_back(!items(node, prefix_key, !item, 1, place, place + 1));
      ++place;
    }
    if (const Literal rest = read(node, rest_key); rest != kTrue)
      parts.push_back(!items(node, rest_key, !rest, 1, place));
    if (node.find("contains") != nullptr) {
      const Term counted{.kind = kItems, .parts = {read(node, "contains")}, .count = 1};
      if (!node.count("minContains")) parts.push_back(add(node, "contains", counted));
      add_counts(parts, node, "minContains", "maxContains", counted);
    }
    const Json* unique = node.typed("uniqueItems", &Json::is_boolean, "true or false");
    if (unique != nullptr && *unique == true) {
      // With the place as its text, so that an error names this one and not its like.
      parts.push_back(add(node, "uniqueItems", {kUnique, {}, node.path}));
    }
    return when(node, chat::kArray, std::move(parts));
  }

  Literal name_pattern(const Node& node, const std::string& pattern) {
    return when(node, chat::kString, {add(node, "patternProperties", {kPattern, {}, pattern})});
  }

  // That `value` holds for the members with none of these names and patterns.
  Literal others(const Node& node, const char* key, const std::vector<Json>& names,
                 Literals patterns, Literal value) {
    const Literal unmatched = !terms_.add({kAny, std::move(patterns)});
    const Literal unnamed = terms_.all({!one_of_values(node, key, names), unmatched});
    return add(node, key, {kMembers, {unnamed, value, unmatched}});
  }

  // The same for the names and patterns that `nodes` have.
  Literal others(const Node& node, const char* key, std::span<const Node> nodes) {
    std::vector<Json> names;
    Literals patterns;
    for (const Node& one : nodes) {
      for (const auto& [name, of] : one.map("properties")) names.emplace_back(name);
      for (const auto& [pattern, of] : one.map("patternProperties"))
        patterns.push_back(name_pattern(one, pattern));
    }
    return others(node, key, names, std::move(patterns), read(node, key));
  }

  Literal unevaluated_properties(const Node& node) {
    constexpr const char* kKey = "unevaluatedProperties";
    if (node.find(kKey) == nullptr) return kTrue;
    if (*node.find(kKey) == true) return others(node, kKey, {});
    const std::vector<Node> nodes = evaluating(node, kKey);
    const bool leaves_none = std::ranges::any_of(nodes, [&](const Node& one) {
      return one.find("additionalProperties") != nullptr ||
             (&one.schema != &node.schema && one.find(kKey) != nullptr);
    });
    return leaves_none ? kTrue : others(node, kKey, nodes);
  }

  Literal required(const Node& node, const char* key, const Json& names) {
    if (!names.is_array() || !std::ranges::all_of(names, &Json::is_string))
      node.refuse(key, "is not a list of names");
    Literals parts;
    for (const Json& name : names) parts.push_back(terms_.has(name.get<std::string>(), kTrue));
    return terms_.all(std::move(parts));
  }

  Literal object(const Node& node) {
    Literals parts{unevaluated_properties(node)};
    add_counts(parts, node, "minProperties", "maxProperties", {.kind = kSize, .text = node.path});
    if (const Json* names = node.find("required"))
      parts.push_back(required(node, "required", *names));
    for (const auto& [name, of] : node.map("properties"))
      parts.push_back(!terms_.has(name, !read(of)));
    for (const auto& [pattern, of] : node.map("patternProperties")) {
      const Literal names = name_pattern(node, pattern);
      parts.push_back(add(node, "patternProperties", {kMembers, {names, read(of), names}}));
    }
    if (node.find("additionalProperties") != nullptr)
      parts.push_back(others(node, "additionalProperties", {&node, 1}));
    if (const Literal names = read(node, "propertyNames"); names != kTrue)
      parts.push_back(add(node, "propertyNames", {kMembers, {!names, kFalse, !names}}));
    for (const char* key : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      for (const auto& [name, of] : node.map(key)) {
        const Literal then = of.schema.is_array() ? required(node, key, of.schema) : read(of);
        parts.push_back(either(node, key, terms_.has(name, kTrue), then, kTrue));
      }
    }
    // OpenAPI and Pydantic need a union's tag even where it has a default.
    if (const Json* tag = node.find("discriminator");
        tag != nullptr && tag->contains("propertyName"))
      parts.push_back(terms_.add(
          {kPrefer, {required(node, "discriminator", Json::array({tag->at("propertyName")}))}}));
    return terms_.all({node.find("properties") != nullptr ? terms_.add({kDeclare}) : kTrue,
                       when(node, chat::kObject, std::move(parts))});
  }

  Terms& terms_;
  chat::SchemaReferences references_;
  bool is_before_2019_ = false;
  std::map<const Json*, Literal> targets_;
  std::vector<Node> promised_;
  std::map<const Term*, bool> visited_;  // true once all below it has been checked
};

}  // namespace

Literal read_schema(Terms& terms, const Json& schema) {
  return Reader(terms, schema).read_all(schema);
}

}  // namespace larder::gateway::grammar
