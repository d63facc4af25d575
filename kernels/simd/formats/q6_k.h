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
  static constexpr size_t kGroupWords = 4;

  // A byte of bit pairs serves four columns that lie 32 apart.
  LARDER_INLINE static Words quants(const Slice<V, kBytes>& slice, size_t word) {
    const size_t half = word / 32;
    const size_t quarter = word / 8 % 4;
    const Words nibbles = slice.word(64 * half + word % 16 * 4);
    const Words pairs = slice.word(128 + 32 * half + word % 8 * 4);
    const Words high = quarter == 3 ? pairs >> 2 : pairs << (4 - 2 * quarter);
    return (nibbles >> quarter / 2 * 4 & kLowNibbles) | (high & 48 * kEachByte);
  }

  LARDER_INLINE static Ints sub_scale(const Slice<V, kBytes>& slice, size_t group) {
    return Ints(slice.word(192 + group / 4 * 4) << (24 - 8 * (group % 4))) >> 24;
  }

  LARDER_INLINE static auto scales(const Slice<V, kBytes>& slice) {
    return group_scales<V, 16>(slice.loose_f16(), 32, [&](size_t group) LARDER_INLINE_LAMBDA {
      return sub_scale(slice, group);
    });
  }

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    return unpack_words<V, Q6_K>(slice, add);
  }
};

}  // namespace larder::kernels::simd
