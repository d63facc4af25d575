// Puts a row of activations in the form that a product takes: blocks of int8, or floats.
#pragma once

#include "kernels/activations.h"
#include "kernels/reference/reference.h"
#include "kernels/simd/vector.h"

namespace larder::kernels::simd {

template <typename V>
class Prepare {
  using O = Ops<V>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Ints = typename V::Ints;

 public:
  static void run(ActivationType type, const float* values, size_t columns, std::byte* prepared) {
    switch (type) {
      case ActivationType::kInt8Per32: return quantize<32>(values, columns, prepared);
      case ActivationType::kInt8Per256: return quantize<256>(values, columns, prepared);
      case ActivationType::kF32:
      case ActivationType::kF32Paired: break;
    }
    auto* floats = reinterpret_cast<float*>(prepared);
    const size_t whole = columns - columns % kFloatStepColumns;
    if (type == ActivationType::kF32) {
      __builtin_memcpy(floats, values, whole * sizeof(float));
    } else {
      for (size_t at = 0; at < whole; at += kFloatStepColumns) pair_up(values + at, floats + at);
    }
    reference::prepare(type, values + whole, columns - whole, prepared + whole * sizeof(float));
  }

 private:
  static void pair_up(const float* __restrict values, float* __restrict floats) {
    for (size_t lane = 0; lane < reference::kLanes; ++lane) {
      floats[lane] = values[2 * lane + 1];
      floats[reference::kLanes + lane] = values[2 * lane];
    }
  }

  template <size_t kColumns>
  static void quantize(const float* values, size_t columns, std::byte* prepared) {
    auto* block = reinterpret_cast<Int8Block<kColumns>*>(prepared);
    for (const float* end = values + columns; values < end; values += kColumns, ++block) {
      // As integers, magnitudes keep their order and a NaN is above them all.
      Ints magnitudes{};
      for (size_t i = 0; i < kColumns; i += V::kLanes) {
        magnitudes = O::max(magnitudes, O::template load<Ints>(values + i) & 0x7FFFFFFF);
      }
      const auto largest = __builtin_bit_cast(float, O::largest_of(magnitudes));
      const float inverse = largest >= reference::kLeastActivation ? 127 / largest : 0;
      block->scale = largest / 127;
      for (auto& sum : block->sums_of_32) sum = 0;
      for (size_t group = 0; group < kColumns / 16; ++group) {
        Words sums{};
        LARDER_UNROLL
        for (size_t i = 16 * group; i < 16 * (group + 1); i += V::kLanes) {
          const Words quants = Words(O::load(values + i) * inverse + reference::kRoundingBias) -
                               Words(O::splat(reference::kRoundingBias));
          V::store_bytes(Ints(quants), block->quants + i);
          sums += quants;
        }
        block->sums_of_16[group] = static_cast<std::int16_t>(O::sum_of(sums));
        block->sums_of_32[group / 2] += block->sums_of_16[group];
      }
    }
  }
};

}  // namespace larder::kernels::simd
