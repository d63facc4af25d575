// From the split layouts, the nibbles of a panel's block.
#pragma once

#include "kernels/simd/panel.h"

namespace larder::kernels::simd {

template <size_t kBlockBytes>
struct WholeWords {
  static constexpr size_t kBytes = kBlockBytes;
  static constexpr size_t kLooseAt = 0;
};

inline constexpr size_t kNibbleBytes = 16;  // of a block

// From two columns to a byte. `flip` is XORed into each word.
template <typename V>
LARDER_INLINE void join_pairs(const std::byte* const* rows, size_t block, std::uint32_t flip,
                              std::byte* into) {
  using Words = typename V::Words;
  interleave<V, WholeWords<kNibbleBytes>>(rows, block * kNibbleBytes, into);
  for (size_t lane = 0; lane < kPanelRows; lane += V::kLanes) {
    const Slice<V, kNibbleBytes> slice{into, lane};
    const Words pairs[] = {slice.word(0), slice.word(4), slice.word(8), slice.word(12)};
    const auto four = [&](size_t word) LARDER_INLINE_LAMBDA {
      const Words two = widen_pair<V>(pairs[word / 2], word % 2);
      return (two | two << 4) & kLowNibbles;
    };
    LARDER_UNROLL
    for (size_t word = 0; word < 4; ++word) {
      const Words joined = (four(word) | four(word + 4) << 4) ^ flip;
      __builtin_memcpy(into + 4 * (kPanelRows * word + lane), &joined, sizeof joined);
    }
  }
}

// From Layout::kSplitWide, where two blocks share 32 bytes.
template <typename V>
LARDER_INLINE void join_wide(const std::byte* const* rows, size_t block, std::byte* into) {
  constexpr size_t kShared = 2 * kNibbleBytes;
  alignas(64) std::byte both[kPanelRows * kShared];
  interleave<V, WholeWords<kShared>>(rows, block / 2 * kShared, both);
  const unsigned shift = block % 2 * 4;
  for (size_t lane = 0; lane < kPanelRows; lane += V::kLanes) {
    const Slice<V, kShared> slice{both, lane};
    LARDER_UNROLL
    for (size_t at = 0; at < kNibbleBytes; at += 4) {
      const typename V::Words joined = (slice.word(at) >> shift & kLowNibbles) |
                                       (slice.word(at + kNibbleBytes) >> shift & kLowNibbles) << 4;
      __builtin_memcpy(into + kPanelRows * at + 4 * lane, &joined, sizeof joined);
    }
  }
}

// A block's kLoose bytes of scales, after its nibbles.
template <typename V, size_t kLoose>
LARDER_INLINE void join_scales(const std::byte* const* scales, size_t block, std::byte* into) {
  LARDER_UNROLL
  for (size_t lane = 0; lane < kPanelRows; ++lane) {
    __builtin_memcpy(into + kPanelRows * kNibbleBytes + kLoose * lane,
                     scales[lane] + kLoose * block, kLoose);
  }
}

}  // namespace larder::kernels::simd
