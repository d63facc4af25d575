// Quantized weights are multiplied with one matrix row in each lane. No sum then crosses lanes,
// which makes the fixed order free, and a format unpacks every row's scales at once.
//
// A format is a trait with these members:
//   kColumns, kBytes   of a block
//   kLooseAt           as in WeightTypeInfo
//   kLargest           its largest quant, as an unsigned byte
//   unpack(slice, add) calls add(column, words, sub_scale) for each group of columns, where each
//                      word holds four consecutive quants, and returns the block's BlockScales
//   join(...)          if it has split layouts: as interleave(), from one of them
//
// One whose words can be unpacked singly leaves unpack() to unpack_words(), and has:
//   kGroupWords              in each group
//   quants(slice, word)      columns 4 * word and the next three
//   sub_scale(slice, group)  unless its block is one group
//   scales(slice)            its BlockScales
//   nibbles(slice, word, which)  if it has a shorter way to the low or high halves of those quants
//
// One of 64 columns, which only the CPU multiplies, meets two blocks of 32 activations. Its
// unpack() is told which half is wanted.
//
// One whose blocks lack some of their scale, which only the CPU multiplies, also has:
//   kScalesApart       whether the rest is in the matrix's grid, or else its factor
//   kParts             of a block, each with a scale; unpack() is told which, and given the rest
#pragma once

#include "kernels/matrix.h"
#include "kernels/simd/vector.h"

namespace larder::kernels::simd {

// A register's worth of the rows in a panel's block.
template <typename V, size_t kBlockBytes>
struct Slice {
  // Four bytes of each row; `offset` does not count the loose bytes.
  LARDER_INLINE auto word(size_t offset) const {
    return Ops<V>::template load<typename V::Words>(blocks + kPanelRows * offset + 4 * lane);
  }

  LARDER_INLINE auto loose_f16() const {
    return V::load_f16(blocks + kPanelRows * (kBlockBytes - 2) + 2 * lane);
  }

  LARDER_INLINE auto loose_pair() const {
    const auto pairs = Ops<V>::template load<typename V::Halves>(
        blocks + kPanelRows * (kBlockBytes - 2) + 2 * lane);
    return __builtin_convertvector(pairs, typename V::Words);
  }

  LARDER_INLINE auto loose_byte() const {
    return V::load_bytes(blocks + kPanelRows * (kBlockBytes - 1) + lane) & 255;
  }

  // Field `index` of those that start at `offset`. None crosses a word.
  template <size_t kBits>
  LARDER_INLINE auto field(size_t offset, size_t index) const {
    return word(offset + index * kBits / 32 * 4) >> index * kBits % 32 & ((1U << kBits) - 1);
  }

  const std::byte* blocks;
  size_t lane;  // the first
};

// The block at `offset` in each of 16 rows, as a panel has it.
template <typename V, typename Format>
LARDER_INLINE void interleave(const std::byte* const* rows, size_t offset, std::byte* blocks) {
  constexpr size_t kLoose = Format::kBytes % 4;
  constexpr size_t kWordBytes = Format::kBytes - kLoose;
  static_assert(Format::kLooseAt == 0 || Format::kLooseAt == kWordBytes);
  for (size_t lane = 0; lane < kPanelRows; lane += V::kLanes) {
    for (size_t run = 0; run < kWordBytes; run += 16) {
      const size_t at = Ops<V>::smaller(run, kWordBytes - 16);  // the last may overlap
      const size_t from = offset + at + (at < Format::kLooseAt ? 0 : kLoose);
      const auto a = V::load_rows(rows + lane, from);
      const auto b = V::load_rows(rows + lane + 1, from);
      const auto c = V::load_rows(rows + lane + 2, from);
      const auto d = V::load_rows(rows + lane + 3, from);
      const auto ab_low = V::template zip32<false>(a, b);
      const auto cd_low = V::template zip32<false>(c, d);
      const auto ab_high = V::template zip32<true>(a, b);
      const auto cd_high = V::template zip32<true>(c, d);
      const auto put = [&](size_t word, typename V::Words words) LARDER_INLINE_LAMBDA {
        __builtin_memcpy(blocks + kPanelRows * (at + 4 * word) + 4 * lane, &words, sizeof words);
      };
      put(0, V::template zip64<false>(ab_low, cd_low));
      put(1, V::template zip64<true>(ab_low, cd_low));
      put(2, V::template zip64<false>(ab_high, cd_high));
      put(3, V::template zip64<true>(ab_high, cd_high));
    }
  }
  LARDER_UNROLL
  for (size_t lane = 0; kLoose > 0 && lane < kPanelRows; ++lane) {
    __builtin_memcpy(blocks + kPanelRows * kWordBytes + kLoose * lane,
                     rows[lane] + offset + Format::kLooseAt, kLoose);
  }
}

template <typename Format>
concept UnpacksWords = requires { Format::kGroupWords; };

template <typename V, typename Format>
LARDER_INLINE typename V::Ints sub_scale_of(const Slice<V, Format::kBytes>& slice,
                                            [[maybe_unused]] size_t group) {
  if constexpr (4 * Format::kGroupWords == Format::kColumns) {
    return typename V::Ints{} + 1;
  } else {
    return Format::sub_scale(slice, group);
  }
}

template <typename V, typename Format, typename Add>
LARDER_INLINE auto unpack_words(const Slice<V, Format::kBytes>& slice, Add add) {
  constexpr size_t kWords = Format::kGroupWords;
  LARDER_UNROLL
  for (size_t group = 0; group < Format::kColumns / 4 / kWords; ++group) {
    typename V::Words quants[kWords];
    LARDER_UNROLL
    for (size_t i = 0; i < kWords; ++i) quants[i] = Format::quants(slice, group * kWords + i);
    add(4 * kWords * group, quants, sub_scale_of<V, Format>(slice, group));
  }
  return Format::scales(slice);
}

// What the sums of the activations, times `corrections`, stand for.
enum class Correction {
  kOffset,    // part of the integer dot product: the quants were made unsigned by adding to them
  kMinimums,  // a term of its own, subtracted under minimum_scale
};

template <typename V, Correction kKind, size_t kGroupColumns, size_t kGroups>
struct BlockScales {
  static constexpr Correction kCorrection = kKind;
  static constexpr size_t kSumColumns = kGroupColumns;
  static constexpr size_t kPairs = (kGroups + 1) / 2;

  typename V::Floats scale;
  typename V::Floats minimum_scale;
  typename V::Words corrections[kPairs];  // 16 signed bits for each group
};

// Adds a block's dot product with an Int8Block to a running total, in the reference's order.
template <typename V, typename Scales, typename Input>
LARDER_INLINE auto add_block(typename V::Floats total, typename V::Ints dot, const Scales& scales,
                             const Input& input) {
  using O = Ops<V>;
  using Ints = typename V::Ints;
  constexpr bool kMinimums = Scales::kCorrection == Correction::kMinimums;
  const std::int16_t* sums = Scales::kSumColumns == 16 ? input.sums_of_16 : input.sums_of_32;
  Ints corrected = kMinimums ? Ints{} : dot;
  LARDER_UNROLL
  for (size_t pair = 0; pair < Scales::kPairs; ++pair) {
    corrected = V::pair_dot(corrected, scales.corrections[pair], O::splat_word(sums + 2 * pair));
  }
  if constexpr (kMinimums) {
    total = V::fma(O::to_floats(dot), scales.scale * input.scale, total);
    return V::fma(O::to_floats(corrected), -scales.minimum_scale * input.scale, total);
  }
  return V::fma(O::to_floats(corrected), scales.scale * input.scale, total);
}

inline constexpr std::uint32_t kEachByte = 0x01010101;
inline constexpr std::uint32_t kLowNibbles = 15 * kEachByte;

// The scales of a 32-column block whose quants had `offset` added.
template <typename V>
LARDER_INLINE auto single_scale(typename V::Floats scale, int offset) {
  return BlockScales<V, Correction::kOffset, 32, 1>{
      .scale = scale, .corrections = {typename V::Words{} + static_cast<std::uint16_t>(-offset)}};
}

// The same for 256 columns, in groups that each have a sub_scale(group).
template <typename V, size_t kGroupColumns, typename SubScale>
LARDER_INLINE auto group_scales(typename V::Floats scale, int offset, SubScale sub_scale) {
  using Words = typename V::Words;
  BlockScales<V, Correction::kOffset, kGroupColumns, 256 / kGroupColumns> scales{scale};
  LARDER_UNROLL
  for (size_t pair = 0; pair < scales.kPairs; ++pair) {
    scales.corrections[pair] = (Words(sub_scale(2 * pair) * -offset) & 0xFFFF) |
                               Words(sub_scale(2 * pair + 1) * -offset) << 16;
  }
  return scales;
}

// Word `index` of the 32 columns in the 16 bytes at `offset`, whose low nibbles are the first 16.
template <typename V, size_t kBlockBytes>
LARDER_INLINE auto nibbles_at(const Slice<V, kBlockBytes>& slice, size_t offset, size_t index) {
  return slice.word(offset + index % 4 * 4) >> index / 4 * 4 & kLowNibbles;
}

// The first or the second two bytes of each lane, as its halves.
template <typename V>
LARDER_INLINE auto widen_pair(typename V::Words bytes, size_t which) {
  return Ops<V>::pick_bytes(bytes, which == 0 ? 0x80018000 : 0x80038002);
}

// `bits` has one for each of 32 columns. Those of word `index`, each somewhere in its column's
// byte.
template <typename V>
LARDER_INLINE auto own_bits(typename V::Words bits, size_t index) {
  return Ops<V>::pick_bytes(bits, index / 2 * kEachByte) & 0x08040201U << index % 2 * 4;
}

// For each of those, `set` or `clear`.
template <typename V>
LARDER_INLINE auto choose_by_bits(typename V::Words bits, size_t index, typename V::Words set,
                                  typename V::Words clear) {
  if constexpr (V::kLanes == 1) {
    return V::choose_bytes(bits >> 4 * index, set, clear);
  } else {
    using Bytes = typename V::Bytes;
    return typename V::Words(Bytes(own_bits<V>(bits, index)) != 0 ? Bytes(set) : Bytes(clear));
  }
}

}  // namespace larder::kernels::simd
