#include "kernels/reference/decode.h"

#include <cmath>
#include <cstring>

#include "kernels/activations.h"
#include "kernels/reference/scalar.h"
#include "kernels/reference/unpack.h"

namespace larder::kernels {
namespace {

template <typename Number>
Number element(const std::byte* numbers, std::size_t index) {
  Number number;
  std::memcpy(&number, numbers + index * sizeof number, sizeof number);
  return number;
}

float widen(WeightType type, const std::byte* numbers, std::size_t index) {
  if (type == WeightType::kF32) return element<float>(numbers, index);
  if (type == WeightType::kF8) return reference::from_f8(element<std::uint8_t>(numbers, index));
  const auto bits = element<std::uint16_t>(numbers, index);
  return type == WeightType::kF16 ? reference::from_f16(bits) : reference::from_bf16(bits);
}

void decode_floats(const Matrix& matrix, std::size_t row, std::span<float> values,
                   std::size_t first_column) {
  const std::byte* numbers = row_range(matrix, row, 1).data;
  const std::size_t stride = matrix.layout == Layout::kColumns ? matrix.column_numbers : 1;
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = widen(matrix.type, numbers, (first_column + i) * stride);
  }
  if (matrix.type != WeightType::kF8) return;
  float scale = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i % kFloatStepColumns == 0) scale = scale_apart(matrix, row, first_column + i);
    values[i] *= scale * reference::kF8Shortfall;
  }
}

void decode_mxfp8(const Matrix& matrix, std::size_t row, std::span<float> values,
                  std::size_t first_column) {
  const WeightTypeInfo& format = info(matrix.type);
  const std::byte* block = row_range(matrix, row, 1).data + row_bytes(matrix.type, first_column);
  for (std::size_t at = 0; at < values.size(); at += format.block_columns) {
    const float scale =
        std::ldexp(1.0F, element<std::uint8_t>(block, 0) - 127) * reference::kF8Shortfall;
    for (std::size_t i = 0; i < format.block_columns; ++i)
      values[at + i] = widen(WeightType::kF8, block, 1 + i) * scale;
    block += format.block_bytes;
  }
}

}  // namespace

void decode_row(WeightType type, const std::byte* row, std::span<float> values) {
  decode_row({row, type, 1, values.size()}, 0, values);
}

void decode_row(const Matrix& matrix, std::size_t row, std::span<float> values,
                std::size_t first_column) {
  const std::size_t columns = info(matrix.type).block_columns;
  if (columns == 1) return decode_floats(matrix, row, values, first_column);
  if (matrix.type == WeightType::kMXFP8) return decode_mxfp8(matrix, row, values, first_column);
  for (std::size_t at = 0; at < values.size(); at += columns) {
    const IntegerBlock block = unpack_block(matrix, row, (first_column + at) / columns);
    for (std::size_t i = 0; i < columns; ++i) {
      const std::size_t group = i / IntegerBlock::kGroupColumns;
      const float scale = group == 1 ? block.second_scale.value_or(block.scale) : block.scale;
      values[at + i] = scale * block.sub_scales[group] * block.quants[i] -
                       block.minimum_scale * block.minimums[group];
    }
  }
}

}  // namespace larder::kernels
