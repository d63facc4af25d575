// Follows `$ref` within one JSON schema, by JSON pointer, `$id` or `$anchor`.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <unordered_map>

namespace larder::gateway::chat {

class SchemaReferences {
 public:
  using Json = nlohmann::ordered_json;

  // `root` must outlive it.
  explicit SchemaReferences(const Json& root) : root_(root) {}

  // What the `$ref` of `schema`, a part of the root, points to. Null unless that is in the root
  // too.
  const Json* target_of(const Json& schema);

 private:
  using Named = std::map<std::string, const Json*>;

  void index(const Json& node, const std::string* base, bool holds_names);
  const Json* child(const Json& parent, const std::string& key);

  const Json& root_;
  const char* id_keyword_ = "$id";
  Named named_;  // by URI, with the anchor as its fragment
  std::unordered_map<const Json*, const std::string*> base_of_;
  std::unordered_map<const Json*, std::unordered_map<std::string_view, const Json*>> children_;
};

}  // namespace larder::gateway::chat
