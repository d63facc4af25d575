// What the bytes of each quantized type mean.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/matrix.h"

namespace larder::kernels {

// Any quantized block: a column is scale * sub_scale * quant - minimum_scale * minimum.
struct IntegerBlock {
  static constexpr std::size_t kGroupColumns = 16;

  std::array<std::int16_t, 256> quants{};
  std::array<std::int16_t, 16> sub_scales{};  // for each group of columns
  std::array<std::int16_t, 16> minimums{};
  float scale = 0;
  float minimum_scale = 0;
  bool has_minimums = false;
  std::optional<float> second_scale;  // in place of `scale`, for the second of two groups
};

IntegerBlock unpack_block(const Matrix& matrix, std::size_t row, std::size_t block);

// Of a type whose scales always lie apart: the one for this row and column.
float scale_apart(const Matrix& matrix, std::size_t row, std::size_t column);

}  // namespace larder::kernels
