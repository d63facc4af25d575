// The points of one block of an IQ type, as words of quants.
//
// A target that can look up both halves of all lanes at once does so, and the codes then become
// levels. Any other loads each lane's quants by themselves, from a table that has them ready.
#pragma once

#include <utility>

#include "kernels/simd/codes.h"

namespace larder::kernels::simd {

// `Codebook` has points(), levels() and kPointColumns. A quant is kOffset + its level.
template <typename V, typename Codebook, int kOffset>
class BlockPoints {
  using Words = typename V::Words;

  static constexpr size_t kPointWords = Codebook::kPointColumns / 4;
  static constexpr size_t kPairs = 256 / Codebook::kPointColumns / 2;
  static constexpr bool kLooksUpHalves =
      requires(Words pair) { V::look_up_halves(Codebook::points(), pair); };

 public:
  // pair(index) has the numbers of two consecutive points in each lane. Doing a block's at once
  // keeps a small table in registers.
  template <typename Pair>
  LARDER_INLINE explicit BlockPoints(Pair pair) {
    LARDER_UNROLL
    for (size_t i = 0; i < kPairs / 2; ++i) {
      pairs_[2 * i] = pair(2 * i);
      pairs_[2 * i + 1] = pair(2 * i + 1);
    }
    if constexpr (kLooksUpHalves) look_up_all();
#ifndef __CUDACC__
    asm("" : "+m"(pairs_));  // or g++ takes each number out of a register
#endif
  }

  // Columns 4 * word and the next three.
  LARDER_INLINE Words quants(size_t word) const {
    const size_t point = word / kPointWords;
    if constexpr (kLooksUpHalves) {
      const Words codes = nibbles_of(pairs_[point / 2], point % 2);
      if constexpr (kPointWords == 1) return levels_of<V>(codes, Codebook::levels(), kOffset);
      return levels_of<V>(codes, Codebook::levels(), kOffset, word % 2 * 2, 3);
    } else if constexpr (kPointWords == 1) {
      return load_points(point, 0);
    } else {
      constexpr auto kLanes = std::make_index_sequence<V::kLanes>();
      const Words first = load_points(point, 0), second = load_points(point, 2);
      return word % 2 == 0 ? unzip<0>(first, second, kLanes) : unzip<1>(first, second, kLanes);
    }
  }

 private:
  using Entry = std::conditional_t<kPointWords == 1, std::uint32_t, std::uint64_t>;

  struct Table {
    Entry entries[sizeof(Codebook::points()) / sizeof(std::uint16_t)];
  };

  static consteval Table expand() {
    Table table{};
    for (size_t i = 0; const std::uint16_t point : Codebook::points()) {
      for (size_t column = 0; column < Codebook::kPointColumns; ++column) {
        const int nibble = point >> kPointNibbleAt[column % 4] & 15;
        const int code = kPointWords == 1 ? nibble : nibble >> column / 4 * 2 & 3;
        table.entries[i] |= Entry(kOffset + Codebook::levels().of[code]) << 8 * column;
      }
      ++i;
    }
    return table;
  }

  static constexpr Table kTable = expand();

  LARDER_APART void look_up_all() {
    for (Words& pair : pairs_) pair = V::look_up_halves(Codebook::points(), pair);
  }

  // The four nibbles of the first or the second point, a byte each.
  LARDER_INLINE static Words nibbles_of(Words points, size_t which) {
    const Words low = which == 0 ? points : points >> 16;
    const Words high = which == 0 ? points << 12 : points >> 4;
    return ((low & 0xFFFF) | (high & 0xFFFF0000)) & kLowNibbles;
  }

  // Each 16 bytes hold the points of as many of their four rows as fit, from `first_row` on.
  template <size_t kLane = V::kLanes - kPointWords>
  LARDER_INLINE Words load_points(size_t point, size_t first_row) const {
    const size_t row = kLane / 4 * 4 + first_row + kLane % 4 / kPointWords;
    const auto* numbers = reinterpret_cast<const std::byte*>(&pairs_[point / 2]) + point % 2 * 2;
    const Entry entry = kTable.entries[Ops<V>::template load<std::uint16_t>(numbers + 4 * row)];
    if constexpr (kLane == 0) {
      using Entries [[gnu::vector_size(sizeof(Words))]] = Entry;
      return Words(entry + Entries{});
    } else {
      return V::template insert<kLane>(load_points<kLane - kPointWords>(point, first_row), entry);
    }
  }

  // In each 16 bytes, one word of each of the four points that the two have there.
  template <size_t kWord, size_t... kLane>
  LARDER_INLINE static Words unzip(Words first, Words second, std::index_sequence<kLane...>) {
    // As floats, for which x86 has one instruction.
    return Words(__builtin_shufflevector(
        Ops<V>::as_floats(first), Ops<V>::as_floats(second),
        kLane / 4 * 4 + kLane % 2 * 2 + kWord + kLane / 2 % 2 * V::kLanes...));
  }

  Words pairs_[kPairs];
};

}  // namespace larder::kernels::simd
