// Writes a tokenizer's definition as GGUF metadata.
#pragma once

#include <cstddef>

#include "shared/checkpoint/gguf_header.h"
#include "shared/text/definition.h"

namespace larder::text {

// GGUF's numbers.
enum class TokenType : std::int32_t {
  kNormal = 1,
  kUnknown,
  kControl,
  kUserDefined,
  kUnused,
  kByte
};

// Adds the keys from which read_gguf() makes the same tokenizer, padded to a model's `size`. Throws
// if GGUF cannot describe it.
void write_gguf(const Definition& definition, std::size_t size, checkpoint::GgufHeader& header);

}  // namespace larder::text
