// IQ1_S and IQ1_M: a point gives eight columns of -1, 0 or 1, which are all shifted by an eighth.
#pragma once

#include "kernels/simd/block_points.h"

namespace larder::kernels::simd {

template <typename V, bool kFine>
struct Iq1 {
  using Words = typename V::Words;
  using Ints = typename V::Ints;

  static constexpr size_t kColumns = 256;
  static constexpr size_t kBytes = kFine ? 56 : 50;
  static constexpr size_t kLooseAt = 0;
  static constexpr int kOffset = 16;
  static constexpr int kLargest = kOffset + 9;

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    constexpr size_t kWords = kFine ? 4 : 8;
    constexpr size_t kStep = kFine ? 4 : 3;
    // 32 columns have half of one of these.
    const auto extras = [&](size_t column)
                            LARDER_INLINE_LAMBDA { return slice.word(32 + column / 64 * 4); };
    const BlockPoints<V, Codebook, kOffset + 1> points([&](size_t i) LARDER_INLINE_LAMBDA {
      const size_t at = i / 2 % 2 * 16 + i % 2 * 2 * kStep;
      return widen_pair<V>(slice.word(i / 2 * 4), i % 2) |
             high_bits<V, 3>(extras(16 * i), at, at + kStep);
    });

    const auto sub_scale = [&](size_t group) LARDER_INLINE_LAMBDA {
      const Words bits =
          kFine ? slice.word(48 + group / 8 * 4) >> (group / 4 % 2 * 16 + group % 4 * 3)
                : extras(32 * group) >> (group % 2 * 16 + 12);
      return Ints((bits & 7) * 2 + 1);
    };
    LARDER_UNROLL
    for (size_t start = 0; start < kColumns / 4; start += kWords) {
      Words quants[kWords];
      LARDER_UNROLL
      for (size_t i = 0; i < kWords; ++i) {
        const size_t word = start + i;
        const size_t sign_at = kFine ? word / 2 % 8 * 4 + 3 : word / 8 % 2 * 16 + 15;
        const Words twos = extras(4 * word) >> (sign_at % 8 - 1) & 2 * kEachByte;
        quants[i] = points.quants(word) - Ops<V>::pick_bytes(twos, sign_at / 8 * kEachByte);
      }
      add(4 * start, quants, sub_scale(start / kWords));
    }
    return group_scales<V, 4 * kWords>(scale(slice) * 0.125F, kOffset, sub_scale);
  }

 private:
  struct Codebook {
    LARDER_INLINE static constexpr auto& points() { return kIq1Points; }
    LARDER_INLINE static constexpr auto& levels() { return kIq1Levels; }
    static constexpr size_t kPointColumns = 8;
  };

  LARDER_INLINE static auto scale(const Slice<V, kBytes>& slice) {
    if constexpr (kFine) {
      const Words nibbles =
          (slice.word(48) >> 12 & 0x000F000F) | (slice.word(52) >> 4 & 0x0F000F00);
      return V::widen_f16((nibbles & 0x0F0F) | (nibbles >> 12 & 0xF0F0));
    } else {
      return slice.loose_f16();
    }
  }
};

}  // namespace larder::kernels::simd
