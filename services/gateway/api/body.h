// A request's JSON body, read field by field. Every fault is a RequestError that names the field.
#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/wire/messages.h"

namespace larder::gateway::api {

// Ordered, because a chat template prints tools' keys in the order in which they came.
using Json = nlohmann::ordered_json;

// Parses the JSON of one request in linear time. Parsed JSON can be thirty times the size of its
// text, so the limits count values, over all calls together.
class JsonParser {
 public:
  static constexpr std::size_t kMaxValues = 500'000;
  static constexpr std::size_t kMaxAllocations = 150'000;  // keys, strings, arrays and objects

  // Throws a RequestError, whose status is 413 if there are too many values.
  Json parse(std::string_view text);

  // Of all the keys and strings so far.
  std::size_t string_bytes() const { return string_bytes_; }
  // About what all that it has parsed takes.
  std::size_t held_bytes() const;

 private:
  class Builder;
  std::size_t values_ = 0;
  std::size_t allocations_ = 0;
  std::size_t string_bytes_ = 0;
};

// A place in a body, which must outlive it. Null counts as absent, and an absent one reads as
// empty.
class Field {
 public:
  explicit Field(const Json* value, std::string name = {});

  explicit operator bool() const { return value_ != nullptr; }
  const Json* json() const { return value_; }
  const std::string& name() const { return name_; }
  bool is_text() const;
  bool is_list() const;

  Field operator[](std::string_view key) const;
  Field at(std::size_t index) const;
  std::size_t list_size() const;
  const Field& object() const;  // only checks
  const Field& required() const;

  std::optional<bool> flag() const;
  std::optional<std::string_view> text() const;
  std::optional<float> number(double lowest, double highest) const;
  std::optional<std::int64_t> integer(std::int64_t lowest, std::int64_t highest) const;
  std::vector<wire::TokenId> token_ids() const;
  std::vector<Field> items() const;
  // Refuses the first of these members that asks for something.
  void refuse_any(std::initializer_list<const char*> keys) const;

  // `problem` continues a sentence that starts with the field's name.
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  const Json* value_;
  std::string name_;
};

}  // namespace larder::gateway::api
