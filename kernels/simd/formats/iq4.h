// IQ4_NL and IQ4_XS: a nibble picks one of 16 uneven levels. IQ4_XS has a sub-scale for each 32.
#pragma once

#include "kernels/simd/codes.h"

namespace larder::kernels::simd {

template <typename V>
struct IQ4_NL {
  using Words = typename V::Words;

  static constexpr size_t kColumns = 32;
  static constexpr size_t kBytes = 18;
  static constexpr size_t kLooseAt = 0;
  static constexpr int kOffset = V::kSignedQuants ? 0 : 128;
  static constexpr int kLargest = 127 + kOffset;
  static constexpr size_t kGroupWords = 8;

  LARDER_INLINE static Words quants(const Slice<V, kBytes>& slice, size_t word) {
    return levels_of<V>(nibbles_at(slice, 0, word), kIq4Levels, kOffset);
  }

  LARDER_INLINE static Words nibbles(const Slice<V, kBytes>& slice, size_t word, size_t which) {
    return level_nibbles_of<V>(nibbles_at(slice, 0, word), kIq4Levels, kOffset, which);
  }

  LARDER_INLINE static auto scales(const Slice<V, kBytes>& slice) {
    return single_scale<V>(slice.loose_f16(), kOffset);
  }

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    return unpack_words<V, IQ4_NL>(slice, add);
  }
};

template <typename V>
struct IQ4_XS {
  using Words = typename V::Words;
  using Ints = typename V::Ints;

  static constexpr size_t kColumns = 256;
  static constexpr size_t kBytes = 136;
  static constexpr size_t kLooseAt = 0;
  static constexpr int kOffset = V::kSignedQuants ? 0 : 128;
  static constexpr int kLargest = 127 + kOffset;
  static constexpr size_t kGroupWords = 8;

  LARDER_INLINE static Words quants(const Slice<V, kBytes>& slice, size_t word) {
    return levels_of<V>(nibbles_at(slice, 8 + word / 8 * 16, word % 8), kIq4Levels, kOffset);
  }

  LARDER_INLINE static Words nibbles(const Slice<V, kBytes>& slice, size_t word, size_t which) {
    return level_nibbles_of<V>(nibbles_at(slice, 8 + word / 8 * 16, word % 8), kIq4Levels, kOffset,
                               which);
  }

  LARDER_INLINE static Ints sub_scale(const Slice<V, kBytes>& slice, size_t group) {
    return Ints(slice.template field<4>(4, group) | slice.template field<2>(0, 8 + group) << 4) -
           32;
  }

  LARDER_INLINE static auto scales(const Slice<V, kBytes>& slice) {
    return group_scales<V, 32>(V::widen_f16(slice.word(0)), kOffset,
                               [&](size_t group)
                                   LARDER_INLINE_LAMBDA { return sub_scale(slice, group); });
  }

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    return unpack_words<V, IQ4_XS>(slice, add);
  }
};

}  // namespace larder::kernels::simd
