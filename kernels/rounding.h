// Rounding to narrow floats, where a model makes that part of its definition.
#pragma once

#include <cstdint>
#include <span>

namespace larder::kernels {

enum class Rounding : std::uint8_t {
  kNone,
  kFp8,    // E4M3, times a power of two for each 32 numbers
  kMxFp4,  // E2M1, likewise
  kNvFp4,  // E2M1, times an E4M3 for each 16 numbers
};

// Each value becomes the nearest of that form, ties to even. A last short block has its own scale.
void round_values(Rounding rounding, std::span<float> values);

}  // namespace larder::kernels
