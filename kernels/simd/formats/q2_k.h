// Q2_K: 256 columns of two bits, with a four-bit sub-scale and minimum for each 16.
#pragma once

#include "kernels/simd/panel.h"

namespace larder::kernels::simd {

template <typename V>
struct Q2_K {
  using Words = typename V::Words;
  using Ints = typename V::Ints;

  static constexpr size_t kColumns = 256;
  static constexpr size_t kBytes = 84;
  static constexpr size_t kLooseAt = 0;
  static constexpr int kLargest = 3;

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    LARDER_UNROLL
    for (size_t column = 0; column < kColumns; column += 16) {
      Words quants[4];
      LARDER_UNROLL
      for (size_t i = 0; i < 4; ++i) {
        const Words pairs = slice.word(16 + column / 128 * 32 + column % 32 + 4 * i);
        quants[i] = pairs >> column / 32 % 4 * 2 & 3 * kEachByte;
      }
      add(column, quants, Ints(slice.template field<4>(0, column / 8)));
    }

    BlockScales<V, Correction::kMinimums, 16, 16> scales{V::widen_f16(slice.word(80)),
                                                         V::widen_f16(slice.word(80) >> 16)};
    LARDER_UNROLL
    for (size_t pair = 0; pair < 8; ++pair) {
      scales.corrections[pair] =
          widen_pair<V>(slice.word(pair / 2 * 4) >> 4 & kLowNibbles, pair % 2);
    }
    return scales;
  }
};

}  // namespace larder::kernels::simd
