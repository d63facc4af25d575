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
  static constexpr size_t kGroupWords = 4;

  LARDER_INLINE static Words quants(const Slice<V, kBytes>& slice, size_t word) {
    return slice.word(16 + word / 32 * 32 + word % 8 * 4) >> word / 8 % 4 * 2 & 3 * kEachByte;
  }

  LARDER_INLINE static Ints sub_scale(const Slice<V, kBytes>& slice, size_t group) {
    return Ints(slice.template field<4>(0, 2 * group));
  }

  LARDER_INLINE static auto scales(const Slice<V, kBytes>& slice) {
    BlockScales<V, Correction::kMinimums, 16, 16> all{V::widen_f16(slice.word(80)),
                                                      V::widen_f16(slice.word(80) >> 16)};
    LARDER_UNROLL
    for (size_t pair = 0; pair < 8; ++pair) {
      all.corrections[pair] = widen_pair<V>(slice.word(pair / 2 * 4) >> 4 & kLowNibbles, pair % 2);
    }
    return all;
  }

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    return unpack_words<V, Q2_K>(slice, add);
  }
};

}  // namespace larder::kernels::simd
