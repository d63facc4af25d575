// MXFP4: 32 four-bit floats under one scale, which is a power of two.
#pragma once

#include "kernels/simd/codes.h"
#include "kernels/simd/join.h"

namespace larder::kernels::simd {

template <typename V>
struct MXFP4 {
  using Words = typename V::Words;
  using Ints = typename V::Ints;

  static constexpr size_t kColumns = 32;
  static constexpr size_t kBytes = 17;
  static constexpr size_t kLooseAt = 0;
  static constexpr int kOffset = 12;
  static constexpr int kLargest = 2 * kOffset;
  static constexpr size_t kGroupWords = 8;

  LARDER_INLINE static Words quants(const Slice<V, kBytes>& slice, size_t word) {
    return levels_of<V>(nibbles_at(slice, 0, word), kMxfp4Levels, kOffset);
  }

  LARDER_INLINE static auto scales(const Slice<V, kBytes>& slice) {
    // 2 to the power of the byte minus 128; the lowest two are denormal.
    const Ints power = slice.loose_byte();
    return single_scale<V>(Ops<V>::as_floats(power < 2 ? (power + 1) << 21 : (power - 1) << 23),
                           kOffset);
  }

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    return unpack_words<V, MXFP4>(slice, add);
  }

  LARDER_INLINE static void join(Layout /*layout*/, const std::byte* const* rows,
                                 const std::byte* const* scales, size_t block, std::byte* into) {
    join_pairs<V>(rows, block, 0, into);
    join_scales<V, 1>(scales, block, into);
  }
};

}  // namespace larder::kernels::simd
