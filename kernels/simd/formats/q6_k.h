// Q6_K: 256 columns of six bits, with a signed byte of sub-scale for each 16.
#pragma once

#include "kernels/simd/panel.h"

namespace larder::kernels::simd {

template <typename V>
struct Q6_K {
  using Words = typename V::Words;
  using Ints = typename V::Ints;

  static constexpr size_t kColumns = 256;
  static constexpr size_t kBytes = 210;
  static constexpr size_t kLooseAt = 208;
  static constexpr int kLargest = 63;

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    const auto sub_scale = [&](size_t group) LARDER_INLINE_LAMBDA {
      return Ints(slice.word(192 + group / 4 * 4) << (24 - 8 * (group % 4))) >> 24;
    };

    // A byte of bit pairs serves four columns that lie 32 apart.
    LARDER_UNROLL
    for (size_t column = 0; column < kColumns; column += 16) {
      const size_t half = column / 128;
      const size_t quarter = column / 32 % 4;
      Words quants[4];
      LARDER_UNROLL
      for (size_t i = 0; i < 4; ++i) {
        const Words nibbles = slice.word(64 * half + column % 64 + 4 * i);
        const Words pairs = slice.word(128 + 32 * half + column % 32 + 4 * i);
        const Words high = quarter == 3 ? pairs >> 2 : pairs << (4 - 2 * quarter);
        quants[i] = (nibbles >> quarter / 2 * 4 & kLowNibbles) | (high & 48 * kEachByte);
      }
      add(column, quants, sub_scale(column / 16));
    }

    return group_scales<V, 16>(slice.loose_f16(), 32, sub_scale);
  }
};

}  // namespace larder::kernels::simd
