// Q4_K, and Q5_K, which puts 32 bytes of fifth bits before the same nibbles.
#pragma once

#include "kernels/simd/panel.h"

namespace larder::kernels::simd {

template <typename V, bool kFifthBits>
struct NibblesK {
  using Words = typename V::Words;

  static constexpr size_t kColumns = 256;
  static constexpr size_t kNibblesAt = kFifthBits ? 48 : 16;
  static constexpr size_t kBytes = kNibblesAt + 128;
  static constexpr size_t kLooseAt = 0;
  static constexpr int kLargest = kFifthBits ? 31 : 15;
  static constexpr size_t kGroupWords = 8;

  LARDER_INLINE static Words quants(const Slice<V, kBytes>& slice, size_t word) {
    const size_t group = word / 8;
    const Words nibbles =
        slice.word(kNibblesAt + group / 2 * 32 + word % 8 * 4) >> group % 2 * 4 & kLowNibbles;
    if constexpr (kFifthBits) {
      const Words bits = slice.word(16 + word % 8 * 4);
      return nibbles | ((group < 4 ? bits << (4 - group) : bits >> (group - 4)) & 16 * kEachByte);
    } else {
      return nibbles;
    }
  }

  LARDER_INLINE static auto sub_scale(const Slice<V, kBytes>& slice, size_t group) {
    return typename V::Ints(six_bits(slice, 0, group / 4) >> 8 * (group % 4) & 255);
  }

  LARDER_INLINE static auto scales(const Slice<V, kBytes>& slice) {
    BlockScales<V, Correction::kMinimums, 32, 8> all{V::widen_f16(slice.word(0)),
                                                     V::widen_f16(slice.word(0) >> 16)};
    LARDER_UNROLL
    for (size_t pair = 0; pair < 4; ++pair) {
      all.corrections[pair] = widen_pair<V>(six_bits(slice, 1, pair / 2), pair % 2);
    }
    return all;
  }

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    return unpack_words<V, NibblesK>(slice, add);
  }

 private:
  // The sub-scales (kind 0) or the minimums (kind 1) of half of the groups, a byte each.
  LARDER_INLINE static Words six_bits(const Slice<V, kBytes>& slice, size_t kind, size_t half) {
    const Words own = slice.word(4 + 4 * kind);
    if (half == 0) return own & 63 * kEachByte;
    return (slice.word(12) >> 4 * kind & kLowNibbles) | (own >> 2 & 48 * kEachByte);
  }
};

template <typename V>
using Q4_K = NibblesK<V, false>;

template <typename V>
using Q5_K = NibblesK<V, true>;

}  // namespace larder::kernels::simd
