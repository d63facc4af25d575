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
  static constexpr size_t kGroupWords = 4;

  LARDER_INLINE static Words quants(const Slice<V, kBytes>& slice, size_t word) {
    const size_t eighth = word / 8;
    const Words pairs = slice.word(32 + word / 32 * 32 + word % 8 * 4);
    const Words bits = slice.word(word % 8 * 4);
    const Words third = eighth < 2 ? bits << (2 - eighth) : bits >> (eighth - 2);
    return (pairs >> eighth % 4 * 2 & 3 * kEachByte) | (third & 4 * kEachByte);
  }

  LARDER_INLINE static Ints sub_scale(const Slice<V, kBytes>& slice, size_t group) {
    const size_t quarter = group / 4;
    const Words four = (slice.word(96 + quarter % 2 * 4) >> quarter / 2 * 4 & kLowNibbles) |
                       (slice.word(104) >> 2 * quarter & 3 * kEachByte) << 4;
    return Ints(four >> group % 4 * 8 & 255) - 32;
  }

  LARDER_INLINE static auto scales(const Slice<V, kBytes>& slice) {
    return group_scales<V, 16>(slice.loose_f16(), 4, [&](size_t group) LARDER_INLINE_LAMBDA {
      return sub_scale(slice, group);
    });
  }

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    return unpack_words<V, Q3_K>(slice, add);
  }
};

}  // namespace larder::kernels::simd
