// INT4 and INT8: blocks of quants alone.
#pragma once

#include "kernels/simd/join.h"

namespace larder::kernels::simd {

template <typename V>
struct Int4 {
  static constexpr size_t kColumns = 32;
  static constexpr size_t kBytes = 16;
  static constexpr size_t kLooseAt = 0;
  static constexpr size_t kParts = 1;
  static constexpr bool kScalesApart = true;
  static constexpr int kLargest = 15;

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add, size_t /*part*/,
                                   typename V::Floats scale) {
    typename V::Words quants[8];
    LARDER_UNROLL
    for (size_t i = 0; i < 8; ++i) quants[i] = nibbles_at(slice, 0, i);
    add(0, quants, typename V::Ints{} + 1);
    return single_scale<V>(scale, 8);
  }

  LARDER_INLINE static void join(Layout layout, const std::byte* const* rows,
                                 const std::byte* const* /*scales*/, size_t block,
                                 std::byte* into) {
    if (layout == Layout::kSplitWide) return join_wide<V>(rows, block, into);
    join_pairs<V>(rows, block, layout == Layout::kSplitSigned ? 0x88 * kEachByte : 0, into);
  }
};

template <typename V>
struct Int8 {
  static constexpr size_t kColumns = 32;
  static constexpr size_t kBytes = 32;
  static constexpr size_t kLooseAt = 0;
  static constexpr size_t kParts = 1;
  static constexpr bool kScalesApart = true;
  static constexpr int kOffset = V::kSignedQuants ? 0 : 128;
  static constexpr int kLargest = 127 + kOffset;

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add, size_t /*part*/,
                                   typename V::Floats scale) {
    typename V::Words quants[8];
    LARDER_UNROLL
    for (size_t i = 0; i < 8; ++i) quants[i] = slice.word(4 * i) ^ kOffset * kEachByte;
    add(0, quants, typename V::Ints{} + 1);
    return single_scale<V>(scale, kOffset);
  }
};

}  // namespace larder::kernels::simd
