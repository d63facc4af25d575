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
  static constexpr size_t kGroupWords = 8;

  LARDER_INLINE static auto quants(const Slice<V, kBytes>& slice, size_t word) {
    return slice.word(4 * word) ^ kOffset * kEachByte;
  }

  LARDER_INLINE static auto scales(const Slice<V, kBytes>& slice) {
    return single_scale<V>(slice.loose_f16(), kOffset);
  }

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    return unpack_words<V, Q8_0>(slice, add);
  }
};

}  // namespace larder::kernels::simd
