// A JSON schema as rules. They match only valid values, though not all of them: an object has its
// properties in the schema's order, and no others. A keyword that they cannot enforce is passed
// over, or if `strict`, refused with a SchemaError.
#pragma once

#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>

#include "services/gateway/grammar/json_rules.h"

namespace larder::gateway::grammar {

class Schema {
 public:
  using Json = nlohmann::ordered_json;
  using MakeMember = std::function<RuleId(const std::string& name, const Json& schema)>;

  // All but `strict` must outlive it.
  Schema(Builder& builder, const JsonRules& json, const Json& root, bool strict);

  RuleId value(const Json& schema);
  // An object's properties, with `separator` between them.
  RuleId members(const Json& schema, RuleId separator, const MakeMember& make);
  // A string with no quotes and no escapes, and then `end`, whose tag starts with '<'.
  RuleId bare_string(const Json& schema, std::string_view end);
  // The same for the strings of a schema that allows other values too, and that value() has seen.
  RuleId bare_strings_among(const Json& schema, std::string_view end);
  // Makes the rules that references have promised.
  void finish();

 private:
  using Keywords = std::vector<std::string_view>;

  void check_unused(const Json& schema, const Keywords& used) const;
  const Json& target_of(const Json& schema) const;
  const Json& resolve(const Json& schema) const;
  RuleId not_null(const Json& schema);  // whatever `nullable` says
  RuleId reference(const Json& schema);
  RuleId literals(const Json& schema, bool unquoted);
  RuleId bare(const Json& schema, std::string_view end);
  RuleId typed(const Json& schema);
  RuleId number(const Json& schema, bool fractions, Keywords& used) const;
  RuleId array(const Json& schema);
  RuleId object(const Json& schema, Keywords& used);
  RuleId properties(const Json& schema, RuleId separator, const MakeMember& make);

  Builder& b_;
  const JsonRules& json_;
  const Json& root_;
  bool strict_;
  std::map<const Json*, RuleId> targets_;
  std::vector<const Json*> promised_;
};

}  // namespace larder::gateway::grammar
