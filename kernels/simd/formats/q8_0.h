// Q8_0: 32 signed bytes under one scale.
#pragma once

#include "kernels/simd/panel.h"

namespace larder::kernels::simd {

template <typename V>
struct Q8_0 {
  static constexpr size_t kColumns = 32;
  static constexpr size_t kBytes = 34;
  static constexpr size_t kLooseAt = 0;
  static constexpr int kOffset = V::kSignedQuants ? 0 : 128;
  static constexpr int kLargest = 127 + kOffset;

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    typename V::Words quants[8];
    LARDER_UNROLL
    for (size_t i = 0; i < 8; ++i) quants[i] = slice.word(4 * i) ^ kOffset * kEachByte;
    add(0, quants, typename V::Ints{} + 1);
    return single_scale<V>(slice.loose_f16(), kOffset);
  }
};

}  // namespace larder::kernels::simd
