// Q4_0, Q4_1, Q5_0 and Q5_1: 32 columns under one scale.
#pragma once

#include "kernels/simd/panel.h"

namespace larder::kernels::simd {

template <typename V, bool kAdds, bool kFifthBits>
struct Plain {
  using Words = typename V::Words;

  static constexpr size_t kColumns = 32;
  static constexpr size_t kBytes = 18 + (kAdds ? 2 : 0) + (kFifthBits ? 4 : 0);
  static constexpr size_t kLooseAt = 0;
  static constexpr int kLargest = kFifthBits ? 31 : 15;
  static constexpr size_t kGroupWords = 8;

  LARDER_INLINE static Words quants(const Slice<V, kBytes>& slice, size_t word) {
    constexpr size_t kNibblesAt = kBytes / 4 * 4 - 16;
    const Words nibbles = nibbles_at(slice, kNibblesAt, word);
    if constexpr (kFifthBits) {
      return choose_by_bits<V>(slice.word(kNibblesAt - 4), word, nibbles + 16 * kEachByte, nibbles);
    } else {
      return nibbles;
    }
  }

  LARDER_INLINE static auto scales(const Slice<V, kBytes>& slice) {
    if constexpr (kAdds) {
      return BlockScales<V, Correction::kMinimums, 32, 1>{
          V::widen_f16(slice.word(0)), -V::widen_f16(slice.word(0) >> 16), {Words{} + 1}};
    } else {
      return single_scale<V>(slice.loose_f16(), (kLargest + 1) / 2);
    }
  }

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    return unpack_words<V, Plain>(slice, add);
  }
};

template <typename V>
using Q4_0 = Plain<V, false, false>;

template <typename V>
using Q4_1 = Plain<V, true, false>;

template <typename V>
using Q5_0 = Plain<V, false, true>;

template <typename V>
using Q5_1 = Plain<V, true, true>;

}  // namespace larder::kernels::simd
