// Float weights times float activations, in tiles of rows by tokens whose sums fill the registers.
#pragma once

#include "kernels/activations.h"
#include "kernels/kernels.h"
#include "kernels/simd/column_product.h"
#include "kernels/simd/read_ahead.h"

namespace larder::kernels::simd {

template <typename V, typename Format>
class FloatProduct {
  using O = Ops<V>;
  using Floats = typename V::Floats;

  static constexpr size_t kRows = O::kParts == 1 ? 4 : 2;
  static constexpr size_t kTileTokens = V::kRegisters * 3 / 4 / O::kParts / kRows;
  static constexpr size_t kFewTokens = 32;
  static constexpr bool kScaleInStep = requires { requires Format::kScaleInStep; };
  static constexpr size_t kStepBytes = kFloatStepColumns * Format::kBytes + (kScaleInStep ? 1 : 0);
  static constexpr bool kScaled = Format::kBytes == 1;

  LARDER_INLINE static size_t bytes_of_row(const Matrix& weights) {
    return kScaleInStep ? weights.columns / kFloatStepColumns * kStepBytes
                        : weights.columns * Format::kBytes;
  }

  // The scales of a tile's rows, for one step after another.
  class Scales {
   public:
    LARDER_INLINE Scales(const Matrix& weights, size_t first_row, size_t rows)
        : grid_(weights.grid) {
      for (size_t r = 0; kScaled && r < kRows; ++r) {
        const size_t row = first_row + O::smaller(r, rows - 1);
        next_[r] =
            kScaleInStep ? weights.data + row * bytes_of_row(weights) : scales_of_row(weights, row);
      }
    }

    LARDER_INLINE const float* advance() {
      if constexpr (kScaleInStep) {
        LARDER_UNROLL
        for (size_t r = 0; r < kRows; ++r) {
          values_[r] = power_of_two(*next_[r]) * reference::kF8Shortfall;
          next_[r] += kStepBytes;
        }
        return values_;
      }
      if (!kScaled || steps_left_-- > 0) return values_;
      steps_left_ = grid_.block_columns / kFloatStepColumns - 1;
      for (size_t r = 0; r < kRows; ++r) values_[r] = take(next_[r]) * reference::kF8Shortfall;
      return values_;
    }

   private:
    LARDER_INLINE float take(const std::byte*& next) const {
      if (grid_.type == ScaleType::kF32) return O::template load<float>((next += 4) - 4);
      if (grid_.type == ScaleType::kBF16) {
        const std::uint32_t half = O::template load<std::uint16_t>((next += 2) - 2);
        return __builtin_bit_cast(float, half << 16);
      }
      return power_of_two(*next++);
    }

    LARDER_INLINE static float power_of_two(std::byte e8m0) {
      const auto power = static_cast<std::uint32_t>(e8m0);
      return __builtin_bit_cast(float, power == 0 ? 1U << 22 : power << 23);
    }

    const ScaleGrid& grid_;
    const std::byte* next_[kRows] = {};
    float values_[kRows] = {};
    size_t steps_left_ = 0;
  };

 public:
  static void run(const Product& product) {
    if constexpr (!kScaled) {
      if (product.weights.layout == Layout::kColumns) return ColumnProduct<V, Format>::run(product);
    }
    // Few tokens wait for the weights. They all take each band in turn, so that the next one is
    // fetched beside all of their arithmetic, and not only beside the first tile's.
    const size_t rows = product.weights.rows;
    const bool are_few = product.tokens > kTileTokens && product.tokens <= kFewTokens;
    for (size_t row = 0, band = are_few ? kRows : rows; row < rows; row += band)
      run_tiles<kTileTokens>(product, 0, row, row + band);
  }

 private:
  // The fewest tiles, of nearly equal sizes: a small last one would wait for its loads.
  template <size_t kTokens>
  static void run_tiles(const Product& product, size_t token, size_t first_row, size_t end_row) {
    for (; token < product.tokens; token += kTokens) {
      const size_t left = product.tokens - token;
      if (left <= (left + kTileTokens - 1) / kTileTokens * (kTokens - 1)) break;
      for (size_t row = first_row; row < end_row; row += kRows)
        run_tile<kTokens>(product, row, token);
    }
    if constexpr (kTokens > 1) {
      if (token < product.tokens) run_tiles<kTokens - 1>(product, token, first_row, end_row);
    }
  }

  template <size_t kTokens>
  [[gnu::noinline]] static void run_tile(const Product& product, size_t first_row,
                                         size_t first_token) {
    const size_t row_bytes = bytes_of_row(product.weights);
    const size_t row_count = O::smaller(kRows, product.weights.rows - first_row);
    const size_t steps = row_bytes / kStepBytes;
    const std::byte* const* inputs = product.inputs + first_token;
    const std::byte* rows[kRows];
    LARDER_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      rows[r] = product.weights.data + (first_row + O::smaller(r, row_count - 1)) * row_bytes;
    }

    const bool is_intel = ReadAhead<V, kStepBytes>::is_intel();
    Scales scales(product.weights, first_row, row_count);
    Floats sums[kTokens][kRows][O::kParts] = {};
    for (size_t step = 0; step < steps; ++step) {
      LARDER_UNROLL
      for (size_t line = 0; line < kRows * kStepBytes; line += 64) {
        const std::byte* ahead = rows[0] + kRows * (row_bytes + step * kStepBytes) + line;
        is_intel ? __builtin_prefetch(ahead) : __builtin_prefetch(ahead, 0, 2);
      }
      add_step(sums, rows, step * kStepBytes, scales.advance(), inputs, step);
    }
    if (const size_t rest = row_bytes % kStepBytes; !kScaleInStep && rest != 0) {
      std::byte padded[kRows][kStepBytes] = {};
      LARDER_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        for (size_t i = 0; i < rest; ++i) padded[r][i] = rows[r][steps * kStepBytes + i];
        rows[r] = padded[r];
      }
      add_step(sums, rows, 0, scales.advance(), inputs, steps);
    }

    LARDER_UNROLL
    for (size_t t = 0; t < kTokens; ++t) {
      float* output = product.output + (first_token + t) * product.output_stride + first_row;
      LARDER_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        if (r < row_count) output[r] = O::sum_lanes(sums[t][r]);
      }
    }
  }

  template <size_t kTokens>
  LARDER_INLINE static void add_step(Floats (&sums)[kTokens][kRows][O::kParts],
                                     const std::byte* const* rows, size_t offset,
                                     const float* scales, const std::byte* const* inputs,
                                     size_t step) {
    LARDER_UNROLL
    for (size_t column = 0; column < kFloatStepColumns; column += V::kLanes) {
      const size_t lane = column % reference::kLanes;
      Floats weights[kRows];
      LARDER_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        weights[r] = Format::widen(rows[r] + offset, column / reference::kLanes, lane);
        if constexpr (kScaled) weights[r] *= scales[r];
      }
      LARDER_UNROLL
      for (size_t t = 0; t < kTokens; ++t) {
        const Floats input =
            O::load(inputs[t] + (step * kFloatStepColumns + column) * sizeof(float));
        LARDER_UNROLL
        for (size_t r = 0; r < kRows; ++r) {
          Floats& sum = sums[t][r][lane / V::kLanes];
          sum = V::fma(weights[r], input, sum);
        }
      }
    }
  }
};

}  // namespace larder::kernels::simd
