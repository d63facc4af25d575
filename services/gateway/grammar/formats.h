// The values of the keyword `format`.
#pragma once

#include <optional>

#include "services/gateway/grammar/builder.h"

namespace larder::gateway::grammar {

// Validators differ at a format's edges, so it has two patterns, each for a whole text.
struct Format {
  std::string narrow;  // what they all accept, within `most` characters
  std::string wide;    // outside which they accept nothing
  std::uint32_t most = kUnbounded;
};

std::optional<Format> find_format(std::string_view name);
// Whether it only describes a value, as "password" does.
bool is_descriptive_format(std::string_view name);

}  // namespace larder::gateway::grammar
