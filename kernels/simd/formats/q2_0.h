// Q2_0: 64 columns of two bits, in order, under one scale.
#pragma once

#include "kernels/simd/panel.h"

namespace larder::kernels::simd {

template <typename V>
struct Q2_0 {
  static constexpr size_t kColumns = 64;
  static constexpr size_t kBytes = 18;
  static constexpr size_t kLooseAt = 0;
  static constexpr int kOffset = 1;
  static constexpr int kLargest = 3;

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add, size_t half) {
    typename V::Words quants[8];
    LARDER_UNROLL
    for (size_t i = 0; i < 8; ++i) {
      // Shifts by 6, 12 and 18 bring a byte's other three pairs to the bottom of a byte each.
      auto pairs = Ops<V>::pick_bytes(slice.word(8 * half + i / 4 * 4), 0x80808000 | i % 4);
      pairs |= pairs << 12;
      quants[i] = (pairs | pairs << 6) & 3 * kEachByte;
    }
    add(0, quants, typename V::Ints{} + 1);
    return single_scale<V>(slice.loose_f16(), kOffset);
  }
};

}  // namespace larder::kernels::simd
