// IQ2 and IQ3: a point gives the sizes of eight or four columns, and each column has a sign. Each
// type only says where its fields are.
#pragma once

#include "kernels/simd/block_points.h"

namespace larder::kernels::simd {

// `Fields` has kBytes, points(), levels(), kPointColumns, kGroupColumns (under one sub-scale),
// kUnit (of the scale), and pair(slice, index), signs(slice, of 32 columns) and sub_scale(slice,
// group).
template <typename V, typename Fields>
struct SignedPoints {
  using Words = typename V::Words;
  using Ints = typename V::Ints;

  static constexpr size_t kColumns = 256;
  static constexpr size_t kBytes = Fields::kBytes;
  static constexpr size_t kLooseAt = 0;
  static constexpr int kTop = Fields::levels().of[Fields::kPointColumns == 8 ? 2 : 7];
  static constexpr int kOffset = kTop < 16 ? 16 : 64;
  static constexpr int kLargest = kOffset + kTop;

  template <typename Add>
  LARDER_INLINE static auto unpack(const Slice<V, kBytes>& slice, Add add) {
    constexpr size_t kWords = Fields::kGroupColumns / 4;
    const BlockPoints<V, Fields, kOffset> points(
        [&](size_t i) LARDER_INLINE_LAMBDA { return Fields::pair(slice, i); });

    const auto sub_scale = [&](size_t group) LARDER_INLINE_LAMBDA {
      return Ints(Fields::sub_scale(slice, group) * 2 + 1);
    };
    LARDER_UNROLL
    for (size_t first = 0; first < kColumns / 4; first += 8) {
      const Words signs = Fields::signs(slice, first / 8);
      LARDER_UNROLL
      for (size_t start = first; start < first + 8; start += kWords) {
        Words quants[kWords];
        LARDER_UNROLL
        for (size_t i = 0; i < kWords; ++i) {
          quants[i] = apply_signs<V>(points.quants(start + i), signs, (start + i) % 8, kOffset);
        }
        add(4 * start, quants, sub_scale(start / kWords));
      }
    }
    return group_scales<V, Fields::kGroupColumns>(slice.loose_f16() * Fields::kUnit, kOffset,
                                                  sub_scale);
  }
};

template <typename V>
struct Iq2XxsFields {
  static constexpr size_t kBytes = 66;
  LARDER_INLINE static constexpr auto& points() { return kIq2XxsPoints; }
  LARDER_INLINE static constexpr auto& levels() { return kIq2Levels; }
  static constexpr size_t kPointColumns = 8;
  static constexpr size_t kGroupColumns = 32;
  static constexpr float kUnit = 0.125F;
  using Block = Slice<V, kBytes>;

  LARDER_INLINE static auto pair(const Block& block, size_t i) {
    return widen_pair<V>(block.word(i / 2 * 8), i % 2);
  }
  LARDER_INLINE static auto signs(const Block& block, size_t i) {
    return unpack_signs(block.word(8 * i + 4));
  }
  LARDER_INLINE static auto sub_scale(const Block& block, size_t i) {
    return block.word(8 * i + 4) >> 28;
  }
};

template <typename V>
struct Iq2XsFields {
  static constexpr size_t kBytes = 74;
  LARDER_INLINE static constexpr auto& points() { return kIq2XsPoints; }
  LARDER_INLINE static constexpr auto& levels() { return kIq2Levels; }
  static constexpr size_t kPointColumns = 8;
  static constexpr size_t kGroupColumns = 16;
  static constexpr float kUnit = 0.125F;
  using Block = Slice<V, kBytes>;

  LARDER_INLINE static auto pair(const Block& block, size_t i) {
    return block.word(4 * i) & 0x01FF01FF;
  }
  LARDER_INLINE static auto signs(const Block& block, size_t i) {
    const auto upper = Ops<V>::pick_bytes(block.word(8 * i), 0x80800301) |
                       Ops<V>::pick_bytes(block.word(8 * i + 4), 0x03018080);
    return with_even_parity(upper >> 1 & 0x7F7F7F7F);
  }
  LARDER_INLINE static auto sub_scale(const Block& block, size_t i) {
    return block.template field<4>(64, i);
  }
};

template <typename V>
struct Iq2SFields {
  static constexpr size_t kBytes = 82;
  LARDER_INLINE static constexpr auto& points() { return kIq2SPoints; }
  LARDER_INLINE static constexpr auto& levels() { return kIq2Levels; }
  static constexpr size_t kPointColumns = 8;
  static constexpr size_t kGroupColumns = 16;
  static constexpr float kUnit = 0.125F;
  using Block = Slice<V, kBytes>;

  LARDER_INLINE static auto pair(const Block& block, size_t i) {
    return widen_pair<V>(block.word(i / 2 * 4), i % 2) |
           high_bits<V, 2>(block.word(64 + i / 8 * 4), i % 8 * 4, i % 8 * 4 + 2);
  }
  LARDER_INLINE static auto signs(const Block& block, size_t i) { return block.word(32 + 4 * i); }
  LARDER_INLINE static auto sub_scale(const Block& block, size_t i) {
    return block.template field<4>(72, i);
  }
};

template <typename V>
struct Iq3XxsFields {
  static constexpr size_t kBytes = 98;
  LARDER_INLINE static constexpr auto& points() { return kIq3XxsPoints; }
  LARDER_INLINE static constexpr auto& levels() { return kIq3XxsLevels; }
  static constexpr size_t kPointColumns = 4;
  static constexpr size_t kGroupColumns = 32;
  static constexpr float kUnit = 0.25F;
  using Block = Slice<V, kBytes>;

  LARDER_INLINE static auto pair(const Block& block, size_t i) {
    return widen_pair<V>(block.word(i / 2 * 4), i % 2);
  }
  LARDER_INLINE static auto signs(const Block& block, size_t i) {
    return unpack_signs(block.word(64 + 4 * i));
  }
  LARDER_INLINE static auto sub_scale(const Block& block, size_t i) {
    return block.word(64 + 4 * i) >> 28;
  }
};

template <typename V>
struct Iq3SFields {
  static constexpr size_t kBytes = 110;
  LARDER_INLINE static constexpr auto& points() { return kIq3SPoints; }
  LARDER_INLINE static constexpr auto& levels() { return kIq3SLevels; }
  static constexpr size_t kPointColumns = 4;
  static constexpr size_t kGroupColumns = 32;
  static constexpr float kUnit = 1;
  using Block = Slice<V, kBytes>;

  LARDER_INLINE static auto pair(const Block& block, size_t i) {
    return widen_pair<V>(block.word(i / 2 * 4), i % 2) |
           high_bits<V, 1>(block.word(64 + i / 16 * 4), i % 16 * 2, i % 16 * 2 + 1);
  }
  LARDER_INLINE static auto signs(const Block& block, size_t i) { return block.word(72 + 4 * i); }
  LARDER_INLINE static auto sub_scale(const Block& block, size_t i) {
    return block.template field<4>(104, i);
  }
};

}  // namespace larder::kernels::simd
