// The kinds of value that a JSON schema allows.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace larder::gateway::chat {

enum JsonType : std::uint8_t {
  kString = 1,
  kInteger = 2,
  kFraction = 4,
  kBoolean = 8,
  kNull = 16,
  kArray = 32,
  kObject = 64
};
using JsonTypes = std::uint8_t;
inline constexpr JsonTypes kAnyType = 127;

JsonType type_of(const nlohmann::ordered_json& value);
// Of the `type` keyword alone; none if it names one that JSON lacks.
JsonTypes declared_types(const nlohmann::ordered_json& schema);

// The types that the members of an object may have.
struct ParameterTypes {
  std::map<std::string, JsonTypes> named;
  JsonTypes others = kAnyType;
};

// It follows `$ref`, `anyOf`, `enum` and their kin. It never throws, and its work is linear in the
// schema's size: what it cannot tell may be of any type.
ParameterTypes parameter_types(const nlohmann::ordered_json& schema);

// A tag's text as JSON: itself if it is a value of one of `types`, in JSON's or Python's spelling.
std::string typed_value(std::string_view text, JsonTypes types);
// The text of a JSON string; empty for anything else.
std::string unquote(std::string_view json);
std::string quote(std::string_view text);

}  // namespace larder::gateway::chat
