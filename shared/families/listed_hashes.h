// GGUF's form of the n-gram memories: one table for all of them, and the constants of each one's
// hash, one after another, among the settings.
#pragma once

#include "shared/families/decoder.h"

namespace larder::families {

struct HashShape {
  std::uint32_t longest = 0;  // n-gram
  std::uint32_t heads = 0;
  std::uint32_t columns = 0;  // of each head
};

// Gives the memory of the decoder's layer its multipliers, heads and table.
void take_listed_hash(Decoder& decoder, const HashShape& shape, NgramMemory& memory);

}  // namespace larder::families
