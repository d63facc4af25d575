#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "kernels/activations.h"
#include "kernels/reference/decode.h"
#include "kernels/reference/reference.h"
#include "kernels/reference/scalar.h"
#include "kernels/reference/unpack.h"

namespace larder::kernels::reference {
namespace {

// A block's dot product is an exact integer. Blocks are added in ascending order, each followed by
// its minimums' term. A block with two scales counts as two, and so does one that spans two
// blocks of the input: `first_column` is where this one starts among the weights.
template <std::size_t kColumns>
float add_block(float total, const IntegerBlock& weights, std::size_t first_column,
                const Int8Block<kColumns>& input) {
  constexpr std::size_t kGroup = IntegerBlock::kGroupColumns;
  std::int32_t dot = 0;
  std::int32_t minimums = 0;
  float scale = weights.scale;
  for (std::size_t group = 0; group < kColumns / kGroup; ++group) {
    if (group == 1 && weights.second_scale) {
      total = std::fma(static_cast<float>(std::exchange(dot, 0)), scale * input.scale, total);
      scale = *weights.second_scale;
    }
    const std::size_t own_group = first_column / kGroup + group;
    const std::int16_t* left = weights.quants.data() + own_group * kGroup;
    const std::int8_t* right = input.quants + group * kGroup;
    std::int32_t group_dot = 0;
    for (std::size_t i = 0; i < kGroup; ++i) group_dot += left[i] * right[i];
    dot += weights.sub_scales[own_group] * group_dot;
    minimums += weights.minimums[own_group] * input.sums_of_16[group];
  }
  total = std::fma(static_cast<float>(dot), scale * input.scale, total);
  if (!weights.has_minimums) return total;
  return std::fma(static_cast<float>(minimums), -weights.minimum_scale * input.scale, total);
}

template <std::size_t kColumns>
void multiply_integer_row(const Product& product, std::size_t row) {
  const std::size_t weight_columns = info(product.weights.type).block_columns;
  for (std::size_t block = 0; block < product.weights.columns / kColumns; ++block) {
    const std::size_t column = block * kColumns;
    const IntegerBlock weights = unpack_block(product.weights, row, column / weight_columns);
    for (std::size_t token = 0; token < product.tokens; ++token) {
      const auto* input = reinterpret_cast<const Int8Block<kColumns>*>(product.inputs[token]);
      float& total = product.output[token * product.output_stride + row];
      total = add_block(block == 0 ? 0 : total, weights, column % weight_columns, input[block]);
    }
  }
}

// Column i goes to lane i % 16. In BF16 a lane takes a pair of columns, the odd one first, since a
// pair widens with no shuffle. The row is padded with zeros to a multiple of 32.
float float_dot(const Matrix& weights, std::size_t row, const float* input) {
  const bool pairs = weights.type == WeightType::kBF16;
  Lanes lanes{};
  for (std::size_t at = 0; at < weights.columns; at += kFloatStepColumns) {
    std::array<float, kFloatStepColumns> step{};
    decode_row(weights, row,
               std::span(step).first(std::min(kFloatStepColumns, weights.columns - at)), at);
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      const float first = step[pairs ? 2 * lane + 1 : lane];
      const float second = step[pairs ? 2 * lane : kLanes + lane];
      lanes[lane] = std::fma(first, input[at + lane], lanes[lane]);
      lanes[lane] = std::fma(second, input[at + kLanes + lane], lanes[lane]);
    }
  }
  return sum_lanes(lanes);
}

}  // namespace

void multiply(const Product& product) {
  const ActivationType activations = info(product.weights.type).activations;
  for (std::size_t r = 0; r < product.weights.rows; ++r) {
    if (activations == ActivationType::kInt8Per32) {
      multiply_integer_row<32>(product, r);
    } else if (activations == ActivationType::kInt8Per256) {
      multiply_integer_row<256>(product, r);
    } else {
      for (std::size_t token = 0; token < product.tokens; ++token) {
        product.output[token * product.output_stride + r] =
            float_dot(product.weights, r, reinterpret_cast<const float*>(product.inputs[token]));
      }
    }
  }
}

void repack(const Matrix& rows, std::byte* panels) {
  const WeightTypeInfo& format = info(rows.type);
  for (std::size_t first = 0; first < rows.rows; first += kPanelRows) {
    for (std::size_t block = 0; block < rows.columns / format.block_columns; ++block) {
      for (std::size_t lane = 0; lane < kPanelRows; ++lane) {
        std::array<std::byte, 256> from;
        copy_block(rows, first + lane, block, from.data());
        for (std::size_t at = 0; at < format.block_bytes; ++at) {
          panels[place_in_panel(format, lane, at)] = from[at];
        }
      }
      panels += kPanelRows * format.block_bytes;
    }
  }
}

}  // namespace larder::kernels::reference
