// A 128-bit identity that no adversary can forge or invert: the first half of a SHA-256.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace larder::base {

using Digest = std::array<std::uint64_t, 2>;

// Of `before`, followed by the bytes.
Digest digest(const Digest& before, std::string_view bytes);

}  // namespace larder::base
