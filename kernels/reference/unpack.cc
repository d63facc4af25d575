#include "kernels/reference/unpack.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "kernels/codebooks.h"
#include "kernels/reference/scalar.h"

namespace larder::kernels {
namespace {

using Bytes = const std::uint8_t*;

float f16_at(Bytes bytes) { return reference::from_f16(bytes[0] | bytes[1] << 8); }
int as_signed(std::uint8_t byte) { return byte < 128 ? byte : byte - 256; }

// Up to nine bits, counted from the lowest of the first byte.
int field(Bytes bytes, int first_bit, int bits) {
  const int next = first_bit % 8 + bits > 8 ? bytes[first_bit / 8 + 1] : 0;
  return (bytes[first_bit / 8] | next << 8) >> first_bit % 8 & ((1 << bits) - 1);
}

// Q8_0 and INT8: 32 signed bytes.
IntegerBlock unpack_bytes(float scale, Bytes bytes) {
  IntegerBlock block{.sub_scales = {1, 1}, .scale = scale};
  for (int i = 0; i < 32; ++i) block.quants[i] = as_signed(bytes[i]);
  return block;
}

// Of 32 columns in 16 bytes, whose low nibbles are the first 16.
int nibble_of(Bytes bytes, int column) { return bytes[column % 16] >> (column / 16 * 4) & 15; }

// Q4_0 to Q5_1: an F16 scale, perhaps an F16 to add, perhaps 32 fifth bits, then the nibbles. With
// nothing to add, the quants are centred.
IntegerBlock unpack_plain(Bytes bytes, bool adds, bool fifth_bits) {
  IntegerBlock block{.sub_scales = {1, 1}, .scale = f16_at(bytes), .has_minimums = adds};
  if (adds) {
    block.minimums = {1, 1};
    block.minimum_scale = -f16_at(bytes + 2);
  }
  bytes += adds ? 4 : 2;
  const int centre = adds ? 0 : fifth_bits ? 16 : 8;
  for (int i = 0; i < 32; ++i) {
    const int quant =
        fifth_bits ? nibble_of(bytes + 4, i) | field(bytes, i, 1) << 4 : nibble_of(bytes, i);
    block.quants[i] = quant - centre;
  }
  return block;
}

// An F16 scale, then 64 bit pairs in the columns' order, less one.
IntegerBlock unpack_q2_0(Bytes bytes) {
  IntegerBlock block{.sub_scales = {1, 1, 1, 1}, .scale = f16_at(bytes)};
  for (int i = 0; i < 64; ++i) block.quants[i] = field(bytes + 2, 2 * i, 2) - 1;
  return block;
}

// Of 256 columns in 64 bytes, each of which serves four columns that lie 32 apart.
int bit_pair_of(Bytes bytes, int column) {
  return bytes[column / 128 * 32 + column % 32] >> (column / 32 % 4 * 2) & 3;
}

// 16 bytes with a sub-scale and a minimum each, the bit pairs, two F16 scales.
IntegerBlock unpack_q2_k(Bytes bytes) {
  IntegerBlock block{
      .scale = f16_at(bytes + 80), .minimum_scale = f16_at(bytes + 82), .has_minimums = true};
  for (int group = 0; group < 16; ++group) {
    block.sub_scales[group] = bytes[group] & 15;
    block.minimums[group] = bytes[group] >> 4;
  }
  for (int i = 0; i < 256; ++i) block.quants[i] = bit_pair_of(bytes + 16, i);
  return block;
}

// 32 bytes of third bits, the bit pairs, 12 bytes of 6-bit sub-scales, an F16 scale.
IntegerBlock unpack_q3_k(Bytes bytes) {
  IntegerBlock block{.scale = f16_at(bytes + 108)};
  for (int group = 0; group < 16; ++group) {
    const int low = bytes[96 + group % 8] >> (group / 8 * 4) & 15;
    block.sub_scales[group] = (low | (bytes[104 + group % 4] >> (group / 4 * 2) & 3) << 4) - 32;
  }
  for (int i = 0; i < 256; ++i) {
    block.quants[i] = (bit_pair_of(bytes + 32, i) | (bytes[i % 32] >> (i / 32) & 1) << 2) - 4;
  }
  return block;
}

// Two F16 scales, then 12 bytes with a 6-bit sub-scale and minimum for each 32 columns. In each 32
// bytes of `nibbles`, the low halves come 32 columns before the high ones.
IntegerBlock unpack_k_nibbles(Bytes bytes, Bytes nibbles) {
  IntegerBlock block{
      .scale = f16_at(bytes), .minimum_scale = f16_at(bytes + 2), .has_minimums = true};
  const Bytes packed = bytes + 4;
  for (int group = 0; group < 16; ++group) {
    const int j = group / 2;
    block.sub_scales[group] =
        j < 4 ? packed[j] & 63 : (packed[j + 4] & 15) | packed[j - 4] >> 6 << 4;
    block.minimums[group] = j < 4 ? packed[j + 4] & 63 : packed[j + 4] >> 4 | packed[j] >> 6 << 4;
  }
  for (int i = 0; i < 256; ++i)
    block.quants[i] = nibbles[i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4) & 15;
  return block;
}

// As Q4_K, with 32 bytes of fifth bits before the nibbles.
IntegerBlock unpack_q5_k(Bytes bytes) {
  IntegerBlock block = unpack_k_nibbles(bytes, bytes + 48);
  for (int i = 0; i < 256; ++i) block.quants[i] |= (bytes[16 + i % 32] >> (i / 32) & 1) << 4;
  return block;
}

// 128 bytes of nibbles, 64 of bit pairs, 16 signed sub-scales, an F16 scale.
IntegerBlock unpack_q6_k(Bytes bytes) {
  IntegerBlock block{.scale = f16_at(bytes + 208)};
  for (int group = 0; group < 16; ++group) block.sub_scales[group] = as_signed(bytes[192 + group]);
  for (int i = 0; i < 256; ++i) {
    const int low = bytes[i / 128 * 64 + i % 64] >> (i / 64 % 2 * 4) & 15;
    block.quants[i] = (low | bit_pair_of(bytes + 128, i) << 4) - 32;
  }
  return block;
}

// Nibbles that are codes, under one scale.
IntegerBlock unpack_codes(float scale, Bytes nibbles, const Levels& levels) {
  IntegerBlock block{.sub_scales = {1, 1}, .scale = scale};
  for (int i = 0; i < 32; ++i) block.quants[i] = as_signed(levels.of[nibble_of(nibbles, i)]);
  return block;
}

constexpr Levels kInt4Levels{{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}};

IntegerBlock unpack_nvfp4(Bytes bytes, float factor) {
  factor *= reference::kF8Shortfall / 2;  // the levels are in halves
  IntegerBlock block = unpack_codes(reference::from_f8(bytes[0]) * factor, bytes + 2, kMxfp4Levels);
  block.second_scale = reference::from_f8(bytes[1]) * factor;
  return block;
}

// An F16 scale, the high two bits of eight sub-scales, their low four, then codes as in IQ4_NL.
IntegerBlock unpack_iq4_xs(Bytes bytes) {
  IntegerBlock block{.scale = f16_at(bytes)};
  for (int i = 0; i < 256; ++i) {
    const int j = i / 32;
    block.sub_scales[i / 16] = (field(bytes + 4, 4 * j, 4) | field(bytes + 2, 2 * j, 2) << 4) - 32;
    block.quants[i] = as_signed(kIq4Levels.of[nibble_of(bytes + 8 + 16 * j, i % 32)]);
  }
  return block;
}

// What IQ1, IQ2 and IQ3 have for eight columns.
struct Octet {
  int point = 0;
  int second_point = -1;  // in IQ3, where a point has four columns
  int signs = 0;          // a set bit negates its column
  int shift = 0;          // added to each column
  int sub_scale = 0;      // n stands for 2n + 1
};

// Seven signs are stored, and the eighth makes the number of negative ones even.
int with_even_parity(int signs) {
  return signs | std::popcount(static_cast<unsigned>(signs)) % 2 << 7;
}

template <typename ReadOctet>
IntegerBlock unpack_points(float scale, const std::uint16_t* points, const Levels& levels,
                           ReadOctet read) {
  IntegerBlock block{.scale = scale};
  for (int k = 0; k < 32; ++k) {
    const Octet octet = read(k);
    const bool two_points = octet.second_point >= 0;
    block.sub_scales[k / 2] = 2 * octet.sub_scale + 1;
    for (int i = 0; i < 8; ++i) {
      const int point = points[two_points && i >= 4 ? octet.second_point : octet.point];
      const int nibble = point >> kPointNibbleAt[i % 4] & 15;
      const int level = as_signed(levels.of[two_points ? nibble : nibble >> (i / 4 * 2) & 3]);
      block.quants[8 * k + i] = (octet.signs >> i & 1 ? -level : level) + octet.shift;
    }
  }
  return block;
}

// An F16 scale, then for each 32 columns four points and a word of signs under a sub-scale.
IntegerBlock unpack_iq2_xxs(Bytes bytes) {
  return unpack_points(f16_at(bytes) / 8, kIq2XxsPoints, kIq2Levels, [bytes](int k) {
    const Bytes group = bytes + 2 + k / 4 * 8;
    return Octet{.point = group[k % 4],
                 .signs = with_even_parity(field(group + 4, k % 4 * 7, 7)),
                 .sub_scale = group[7] >> 4};
  });
}

// An F16 scale, 32 halves with a point under its signs, 16 sub-scales.
IntegerBlock unpack_iq2_xs(Bytes bytes) {
  return unpack_points(f16_at(bytes) / 8, kIq2XsPoints, kIq2Levels, [bytes](int k) {
    return Octet{.point = field(bytes + 2, 16 * k, 9),
                 .signs = with_even_parity(bytes[3 + 2 * k] >> 1),
                 .sub_scale = field(bytes + 66, k / 2 * 4, 4)};
  });
}

// An F16 scale, the points' low bytes, the signs, the points' high bits, 16 sub-scales.
IntegerBlock unpack_iq2_s(Bytes bytes) {
  return unpack_points(f16_at(bytes) / 8, kIq2SPoints, kIq2Levels, [bytes](int k) {
    return Octet{.point = bytes[2 + k] | field(bytes + 66, 2 * k, 2) << 8,
                 .signs = bytes[34 + k],
                 .sub_scale = field(bytes + 74, k / 2 * 4, 4)};
  });
}

// An F16 scale, 64 points, and for each 32 columns a word of signs under a sub-scale.
IntegerBlock unpack_iq3_xxs(Bytes bytes) {
  return unpack_points(f16_at(bytes) / 4, kIq3XxsPoints, kIq3XxsLevels, [bytes](int k) {
    const Bytes word = bytes + 66 + k / 4 * 4;
    return Octet{.point = bytes[2 + 2 * k],
                 .second_point = bytes[3 + 2 * k],
                 .signs = with_even_parity(field(word, k % 4 * 7, 7)),
                 .sub_scale = word[3] >> 4};
  });
}

// An F16 scale, the low bytes of 64 points, their high bits, the signs, eight sub-scales.
IntegerBlock unpack_iq3_s(Bytes bytes) {
  const auto point = [bytes](int n) { return bytes[2 + n] | field(bytes + 66, n, 1) << 8; };
  return unpack_points(f16_at(bytes), kIq3SPoints, kIq3SLevels, [&](int k) {
    return Octet{.point = point(2 * k),
                 .second_point = point(2 * k + 1),
                 .signs = bytes[74 + k],
                 .sub_scale = field(bytes + 106, k / 4 * 4, 4)};
  });
}

// An F16 scale, the points' low bytes, and for each 32 columns a half with their high bits, a
// sub-scale and the shift's sign.
IntegerBlock unpack_iq1_s(Bytes bytes) {
  return unpack_points(f16_at(bytes) / 8, kIq1Points, kIq1Levels, [bytes](int k) {
    const Bytes half = bytes + 34 + k / 4 * 2;
    return Octet{.point = bytes[2 + k] | field(half, k % 4 * 3, 3) << 8,
                 .shift = 1 - 2 * field(half, 15, 1),
                 .sub_scale = field(half, 12, 3)};
  });
}

// The points' low bytes; a nibble each with the high bits and the shift's sign; and four halves,
// each with four sub-scales under a nibble of the F16 scale.
IntegerBlock unpack_iq1_m(Bytes bytes) {
  std::uint16_t scale = 0;
  for (int i = 0; i < 4; ++i) scale |= bytes[49 + 2 * i] >> 4 << 4 * i;
  return unpack_points(reference::from_f16(scale) / 8, kIq1Points, kIq1Levels, [bytes](int k) {
    return Octet{.point = bytes[k] | field(bytes + 32, 4 * k, 3) << 8,
                 .shift = 1 - 2 * field(bytes + 32, 4 * k + 3, 1),
                 .sub_scale = field(bytes + 48 + k / 8 * 2, k / 2 % 4 * 3, 3)};
  });
}

}  // namespace

float scale_apart(const Matrix& matrix, std::size_t row, std::size_t column) {
  const auto* scales = reinterpret_cast<Bytes>(scales_of_row(matrix, row));
  const std::size_t at = column / matrix.grid.block_columns;
  if (matrix.grid.type == ScaleType::kE8M0) return std::ldexp(1.0F, scales[at] - 127);
  if (matrix.grid.type == ScaleType::kBF16)
    return reference::from_bf16(scales[2 * at] | scales[2 * at + 1] << 8);
  float scale = 0;
  std::memcpy(&scale, scales + at * sizeof scale, sizeof scale);
  return scale;
}

IntegerBlock unpack_block(const Matrix& matrix, std::size_t row, std::size_t block) {
  using enum WeightType;
  std::array<std::byte, 256> stored;
  copy_block(matrix, row, block, stored.data());
  const auto* bytes = reinterpret_cast<Bytes>(stored.data());
  switch (matrix.type) {
    case kQ8_0: return unpack_bytes(f16_at(bytes), bytes + 2);
    case kQ4_0: return unpack_plain(bytes, false, false);
    case kQ4_1: return unpack_plain(bytes, true, false);
    case kQ5_0: return unpack_plain(bytes, false, true);
    case kQ5_1: return unpack_plain(bytes, true, true);
    case kQ2_0: return unpack_q2_0(bytes);
    case kQ2_K: return unpack_q2_k(bytes);
    case kQ3_K: return unpack_q3_k(bytes);
    case kQ4_K: return unpack_k_nibbles(bytes, bytes + 16);
    case kQ5_K: return unpack_q5_k(bytes);
    case kQ6_K: return unpack_q6_k(bytes);
    case kMXFP4: return unpack_codes(std::ldexp(1.0F, bytes[0] - 128), bytes + 1, kMxfp4Levels);
    case kIQ4_NL: return unpack_codes(f16_at(bytes), bytes + 2, kIq4Levels);
    case kIQ4_XS: return unpack_iq4_xs(bytes);
    case kIQ3_XXS: return unpack_iq3_xxs(bytes);
    case kIQ3_S: return unpack_iq3_s(bytes);
    case kIQ2_XXS: return unpack_iq2_xxs(bytes);
    case kIQ2_XS: return unpack_iq2_xs(bytes);
    case kIQ2_S: return unpack_iq2_s(bytes);
    case kIQ1_S: return unpack_iq1_s(bytes);
    case kIQ1_M: return unpack_iq1_m(bytes);
    case kNVFP4: return unpack_nvfp4(bytes, matrix.grid.factor);
    case kInt4: return unpack_codes(scale_apart(matrix, row, 32 * block), bytes, kInt4Levels);
    case kInt8: return unpack_bytes(scale_apart(matrix, row, 32 * block), bytes);
    case kF32:
    case kF16:
    case kBF16:
    case kF8:
    case kMXFP8: break;
  }
  throw std::invalid_argument("a float type has no integer blocks");
}

}  // namespace larder::kernels
