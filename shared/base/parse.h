// Values in flags and settings files. Letter case and surrounding spaces do not matter. Each
// function throws a UsageError that quotes the text and says what would do.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "shared/base/units.h"

namespace larder::base {

std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most);

// A count, or one with K for 1,024 or M for 1,048,576, as contexts are quoted: "32k".
std::uint64_t parse_tokens(std::string_view text, std::uint64_t least, std::uint64_t most);

double parse_real(std::string_view text, double least, double most);

// The index of `text` in `choices`, which are in lower case.
std::size_t parse_choice(std::string_view text, std::span<const std::string_view> choices);

// "4096", "1.5G", "24GiB", "24 GB" (all binary), or "50%". Never zero.
Size parse_size(std::string_view text);

// Text that parse_size reads back as `size`.
std::string print_size(const Size& size);

}  // namespace larder::base
