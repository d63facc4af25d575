// Tokens that differ only in case, accents, compatibility forms or the white space around them.
#pragma once

#include <cstdint>
#include <vector>

#include "shared/text/definition.h"

namespace larder::text {

// For each token, its class. Classes are numbered in the order of their first tokens.
std::vector<std::uint32_t> fold_tokens(const Definition& definition);

}  // namespace larder::text
