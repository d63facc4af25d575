// IQ4_NL and IQ4_XS: a nibble picks one of 16 uneven levels. IQ4_XS has a sub-scale for each 32.
#pragma once

#include "kernels/simd/codes.h"

namespace larder::kernels::simd {

template <typename V>
struct IQ4_NL {
  using Words = typename V::Words;
  using Ints = typename V::Ints;

  static constexpr size_t kColumns = 32;
  static constexpr size_t kBytes = 18;
  static constexpr size_t kLooseAt = 0;
  static constexpr int kOffset = V::kSignedQuants ? 0 : 128;
  static constexpr int kLargest = 127 + kOffset;

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    Words quants[8];
    unpack_codes(slice, 0, kIq4Levels, kOffset, quants);
    add(0, quants, Ints{} + 1);
    return single_scale<V>(slice.loose_f16(), kOffset);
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

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    const auto sub_scale = [&](size_t group) LARDER_INLINE_LAMBDA {
      return Ints(slice.template field<4>(4, group) | slice.template field<2>(0, 8 + group) << 4) -
             32;
    };
    LARDER_UNROLL
    for (size_t group = 0; group < 8; ++group) {
      Words quants[8];
      unpack_codes(slice, 8 + 16 * group, kIq4Levels, kOffset, quants);
      add(32 * group, quants, sub_scale(group));
    }
    return group_scales<V, 32>(V::widen_f16(slice.word(0)), kOffset, sub_scale);
  }
};

}  // namespace larder::kernels::simd
