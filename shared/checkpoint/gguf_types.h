// The numbers that GGUF gives its types.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace larder::checkpoint {

enum class ValueType : std::uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};

// "IQ4_K", or "GGUF type 999" for a number that no known program uses.
std::string tensor_type_name(std::uint32_t id);

// Of a type that GGUF has.
std::uint32_t tensor_type_id(std::string_view name);

// "IQ4_K (ik_llama.cpp's own)". A name that is not GGUF's comes back as it is.
std::string with_origin(std::string_view type_name);

class InputFile;
struct ShardHeader;

// Forks of llama.cpp have given the numbers after 41 to several types each. This tells them apart
// by the room that their tensors have, and corrects their types and sizes. Offsets must still be
// counted from the header's `data_offset`.
void settle_shared_type_ids(const InputFile& input, ShardHeader& header, std::uint32_t alignment);

}  // namespace larder::checkpoint
