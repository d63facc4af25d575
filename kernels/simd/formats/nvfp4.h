// NVFP4: four-bit floats, with an E4M3 scale for each 16 and one factor for the matrix.
#pragma once

#include "kernels/simd/codes.h"
#include "kernels/simd/join.h"

namespace larder::kernels::simd {

template <typename V>
struct NVFP4 {
  using Words = typename V::Words;

  static constexpr size_t kColumns = 32;
  static constexpr size_t kBytes = 18;
  static constexpr size_t kLooseAt = 0;
  static constexpr size_t kParts = 2;
  static constexpr bool kScalesApart = false;
  static constexpr int kOffset = 12;
  static constexpr int kLargest = 2 * kOffset;

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add, size_t half,
                                   typename V::Floats factor) {
    Words quants[4];
    LARDER_UNROLL
    for (size_t i = 0; i < 4; ++i)
      quants[i] = levels_of<V>(slice.word(4 * i) >> 4 * half & kLowNibbles, kMxfp4Levels, kOffset);
    add(16 * half, quants, typename V::Ints{} + 1);
    const Words bits = slice.loose_pair() >> 8 * half;
    return BlockScales<V, Correction::kOffset, 16, 2>{
        .scale = V::widen_f16((bits & 0x80) << 8 | (bits & 0x7F) << 7) *
                 (factor * (reference::kF8Shortfall / 2)),
        .corrections = {(Words{} + static_cast<std::uint16_t>(-kOffset)) << 16 * half}};
  }

  LARDER_INLINE static void join(Layout /*layout*/, const std::byte* const* rows,
                                 const std::byte* const* scales, size_t block, std::byte* into) {
    join_pairs<V>(rows, block, 0, into);
    join_scales<V, 2>(scales, block, into);
  }
};

}  // namespace larder::kernels::simd
