// For the formats whose bits are codes: of a level, or of a point that holds several levels' codes.
#pragma once

#include <type_traits>

#include "kernels/codebooks.h"
#include "kernels/simd/panel.h"

namespace larder::kernels::simd {

// Each byte of `nibbles` becomes level(nibble).
template <typename V, typename Level>
LARDER_INLINE auto look_up_nibbles(typename V::Words nibbles, Level level) {
  const auto entry = [&](size_t nibble) LARDER_INLINE_LAMBDA {
    return static_cast<std::uint32_t>(level(nibble)) & 255;
  };
  constexpr size_t kWords = V::kLanes == 1 ? 4 : V::kLanes;
  std::conditional_t<V::kLanes == 1, std::uint32_t[4], typename V::Words> table{};
  LARDER_UNROLL
  for (size_t word = 0; word < kWords; ++word) {
    const size_t first = word % 4 * 4;
    table[word] =
        entry(first) | entry(first + 1) << 8 | entry(first + 2) << 16 | entry(first + 3) << 24;
  }
  return V::shuffle_bytes(table, nibbles);
}

// Each byte of `nibbles` becomes offset + levels[nibble >> shift & mask].
template <typename V>
LARDER_INLINE auto levels_of(typename V::Words nibbles, const Levels& levels, int offset,
                             int shift = 0, int mask = 15) {
  return look_up_nibbles<V>(nibbles, [&](size_t nibble) LARDER_INLINE_LAMBDA {
    return levels.of[nibble >> shift & mask] + offset;
  });
}

// Each byte of `nibbles` becomes the low or the high nibble of offset + levels[nibble].
template <typename V>
LARDER_INLINE auto level_nibbles_of(typename V::Words nibbles, const Levels& levels, int offset,
                                    size_t which) {
  return look_up_nibbles<V>(nibbles, [&](size_t nibble) LARDER_INLINE_LAMBDA {
    return (levels.of[nibble] + offset) >> 4 * which & 15;
  });
}

// For a pair of points: bits 8 and up of their numbers, which lie at `first` and `second` in
// `word`.
template <typename V, size_t kBits>
LARDER_INLINE auto high_bits(typename V::Words word, size_t first, size_t second) {
  constexpr std::uint32_t kMask = (1U << kBits) - 1;
  const auto move = [&](size_t from, size_t to) LARDER_INLINE_LAMBDA {
    return (from < to ? word << (to - from) : word >> (from - to)) & kMask << to;
  };
  return move(first, 8) | move(second, 24);
}

// Each byte has seven signs, and gets the eighth, which makes the number of negative ones even.
template <typename Words>
LARDER_INLINE Words with_even_parity(Words signs) {
  Words parity = signs ^ signs << 4;
  parity ^= parity << 2;
  parity ^= parity << 1;
  return signs | (parity & 0x80808080);
}

// From four fields of seven bits.
template <typename Words>
LARDER_INLINE Words unpack_signs(Words word) {
  return with_even_parity((word & 0x7F) | (word << 1 & 0x7F00) | (word << 2 & 0x7F0000) |
                          (word << 3 & 0x7F000000));
}

// Word `index` of 32 columns, mirrored about `offset`, a power of two, where `signs` says.
template <typename V>
LARDER_INLINE auto apply_signs(typename V::Words quants, typename V::Words signs, size_t index,
                               int offset) {
  if constexpr (requires { V::negate_bytes(quants, signs); }) {
    // Any one bit carries into a byte's top one.
    return V::negate_bytes(quants, own_bits<V>(signs, index) + 127 * kEachByte) &
           (2 * offset - 1) * kEachByte;
  } else {
    return choose_by_bits<V>(signs, index, 2 * offset * kEachByte - quants, quants);
  }
}

}  // namespace larder::kernels::simd
