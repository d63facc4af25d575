// A 64-bit identity of a sequence of values (XXH3). It tells accidents apart, not adversaries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

namespace larder::base {

class Hash {
 public:
  // Goes on from an earlier value.
  explicit Hash(std::uint64_t earlier = 0) : value_(earlier) {}

  Hash& add_bytes(std::span<const std::byte> bytes);
  Hash& add(std::string_view text) { return add_bytes(std::as_bytes(std::span(text))); }

  template <typename Number>
    requires std::is_arithmetic_v<Number> || std::is_enum_v<Number>
  Hash& add(Number number) {
    return add_bytes(std::as_bytes(std::span(&number, 1)));
  }

  std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_;
};

}  // namespace larder::base
