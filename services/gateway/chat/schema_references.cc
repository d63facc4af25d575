#include "services/gateway/chat/schema_references.h"

#include <charconv>
#include <nlohmann/json.hpp>

namespace larder::gateway::chat {
namespace {

using Json = SchemaReferences::Json;

constexpr std::size_t kLongestId = 512;
constexpr std::size_t kMostIds = 20'000;

std::string_view text_at(const Json& schema, const char* key) {
  const auto found = schema.find(key);
  if (found == schema.end() || !found->is_string()) return {};
  return found->get_ref<const std::string&>();
}

// RFC 3986, section 5, with dot segments only at the start. `base` has no fragment.
std::string resolve(const std::string& base, std::string_view reference) {
  if (reference.empty() || reference[0] == '#') return base + std::string(reference);
  const std::size_t mark = reference.find_first_of(":/?#");
  if (mark != reference.npos && reference[mark] == ':') return std::string(reference);
  const std::size_t authority = base.find("//");
  if (reference.starts_with("//") && authority != base.npos)
    return base.substr(0, authority) + std::string(reference);
  const std::size_t path =
      authority == base.npos ? 0 : std::min(base.find('/', authority + 2), base.size());
  // The base's folder, without its last slash.
  std::size_t folder = path == base.size() || reference[0] == '/' ? path : base.rfind('/');
  if (folder == base.npos) folder = 0;
  while (reference.starts_with("./") || reference.starts_with("../")) {
    if (reference[1] == '.' && folder > path) folder = base.rfind('/', folder - 1);
    if (folder == base.npos) folder = 0;
    reference.remove_prefix(reference.find('/') + 1);
  }
  return base.substr(0, folder) + (reference.starts_with('/') ? "" : "/") + std::string(reference);
}

std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    const char* digits = text.data() + i + 1;
    const bool is_escape = text[i] == '%' && i + 2 < text.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    plain += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 2;
  }
  return plain;
}

}  // namespace

// `holds_names` tells that the keys of `node` are names, and no keywords.
void SchemaReferences::index(const Json& node, const std::string* base, bool holds_names) {
  if (node.is_array()) {
    for (const Json& item : node) index(item, base, false);
  }
  if (!node.is_object()) return;
  if (!holds_names && named_.size() < kMostIds) {
    const std::string_view id = text_at(node, id_keyword_);
    if (std::string uri = resolve(*base, id); !id.empty() && uri.size() <= kLongestId) {
      if (uri.ends_with('#')) uri.pop_back();
      const std::string& kept = named_.emplace(std::move(uri), &node).first->first;
      if (kept.find('#') == kept.npos) base = &kept;
    }
    for (const char* key : {"$anchor", "$dynamicAnchor"}) {
      const std::string_view anchor = text_at(node, key);
      if (!anchor.empty()) named_.emplace(*base + '#' + std::string(anchor), &node);
    }
  }
  if (node.contains("$ref")) base_of_[&node] = base;
  for (const auto& [key, value] : node.get_ref<const Json::object_t&>()) {
    const bool is_data = key == "const" || key == "enum" || key == "default" || key == "examples";
    const bool has_names = key == "properties" || key == "$defs" || key == "definitions";
    if (holds_names || !is_data) index(value, base, !holds_names && has_names);
  }
}

// An ordered_json looks keys up linearly.
const Json* SchemaReferences::child(const Json& parent, const std::string& key) {
  if (parent.is_array()) {
    std::size_t place = parent.size();
    std::from_chars(key.data(), key.data() + key.size(), place);
    return place < parent.size() ? &parent[place] : nullptr;
  }
  if (!parent.is_object()) return nullptr;
  const auto [children, is_new] = children_.try_emplace(&parent);
  if (is_new) {
    for (const auto& [name, value] : parent.get_ref<const Json::object_t&>())
      children->second[name] = &value;
  }
  const auto found = children->second.find(key);
  return found == children->second.end() ? nullptr : found->second;
}

const Json* SchemaReferences::target_of(const Json& schema) {
  if (named_.empty()) {
    if (text_at(root_, "$schema").find("draft-04") != std::string_view::npos) id_keyword_ = "id";
    index(root_, &named_.emplace("", &root_).first->first, false);
  }
  if (!schema.contains("$ref") || !schema["$ref"].is_string()) return nullptr;
  const auto base = base_of_.find(&schema);
  const std::string uri =
      resolve(base == base_of_.end() ? "" : *base->second, text_at(schema, "$ref"));
  const std::size_t mark = std::min(uri.find('#'), uri.size());
  const std::string pointer = percent_decoded(uri.substr(std::min(mark + 1, uri.size())));
  const bool is_anchor = !pointer.empty() && pointer[0] != '/';
  const auto document = named_.find(is_anchor ? uri : uri.substr(0, mark));
  if (document == named_.end()) return nullptr;
  const Json* node = document->second;
  for (std::size_t at = 0; !is_anchor && node != nullptr && at < pointer.size();) {
    std::string key;
    for (++at; at < pointer.size() && pointer[at] != '/'; ++at) {
      const bool is_escape = pointer[at] == '~' && at + 1 < pointer.size();
      key += !is_escape ? pointer[at] : pointer[++at] == '1' ? '/' : '~';
    }
    node = child(*node, key);
  }
  return node;
}

}  // namespace larder::gateway::chat
