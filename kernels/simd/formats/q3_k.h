// Q3_K: 256 columns of three bits, with a six-bit sub-scale for each 16.
#pragma once

#include "kernels/simd/panel.h"

namespace larder::kernels::simd {

template <typename V>
struct Q3_K {
  using Words = typename V::Words;
  using Ints = typename V::Ints;

  static constexpr size_t kColumns = 256;
  static constexpr size_t kBytes = 110;
  static constexpr size_t kLooseAt = 108;
  static constexpr int kLargest = 7;

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    Words sub_scales[4];
    LARDER_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      sub_scales[i] = (slice.word(96 + i % 2 * 4) >> i / 2 * 4 & kLowNibbles) |
                      (slice.word(104) >> 2 * i & 3 * kEachByte) << 4;
    }
    const auto sub_scale = [&](size_t group) LARDER_INLINE_LAMBDA {
      return Ints(sub_scales[group / 4] >> group % 4 * 8 & 255) - 32;
    };

    LARDER_UNROLL
    for (size_t column = 0; column < kColumns; column += 16) {
      const size_t eighth = column / 32;
      Words quants[4];
      LARDER_UNROLL
      for (size_t i = 0; i < 4; ++i) {
        const Words pairs = slice.word(32 + column / 128 * 32 + column % 32 + 4 * i);
        const Words bits = slice.word(column % 32 + 4 * i);
        const Words third = eighth < 2 ? bits << (2 - eighth) : bits >> (eighth - 2);
        quants[i] = (pairs >> eighth % 4 * 2 & 3 * kEachByte) | (third & 4 * kEachByte);
      }
      add(column, quants, sub_scale(column / 16));
    }
    return group_scales<V, 16>(slice.loose_f16(), 4, sub_scale);
  }
};

}  // namespace larder::kernels::simd
