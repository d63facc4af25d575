// Quantized weights times int8 activations. A group of a panel's columns is unpacked into
// registers once, and stays there while a tile of tokens passes.
#pragma once

#include "kernels/activations.h"
#include "kernels/kernels.h"
#include "kernels/simd/panel.h"
#include "kernels/simd/read_ahead.h"

namespace larder::kernels::simd {

template <typename V, typename Format>
class IntegerProduct {
  using O = Ops<V>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Ints = typename V::Ints;
  using Input = Int8Block<Format::kColumns>;

  static constexpr size_t kTileTokens = 48;
  static constexpr size_t kSlices = kPanelRows / V::kLanes;
  static constexpr size_t kPanelBlockBytes = kPanelRows * Format::kBytes;
  using Ahead = ReadAhead<V, kPanelBlockBytes>;
  static constexpr bool kMaySplit = requires { &Format::join; };
  static constexpr bool kLacksScale = requires { Format::kParts; };
  static constexpr bool kScalesApart = requires { requires Format::kScalesApart; };
  static constexpr bool kTwoTokensAtOnce = requires { &V::template group_dot_two<8>; };
  static constexpr bool kOneGroup = Format::kColumns == 32 && !kLacksScale && !kTwoTokensAtOnce;

  // Up to 16 rows in any layout. Those past the matrix's end repeat its last.
  class Panel {
   public:
    Panel(const Matrix& weights, size_t first_row)
        : blocks(weights.columns / Format::kColumns),
          rows(O::smaller(kPanelRows, weights.rows - first_row)),
          weights_(weights),
          split_(kMaySplit && is_split(weights.layout)) {
      const size_t row_bytes = split_ ? weights.columns / 2 : blocks * Format::kBytes;
      start = weights.data + first_row * row_bytes;
      for (size_t r = 0; weights.layout != Layout::kPanels && r < kPanelRows; ++r)
        starts_[r] = start + O::smaller(r, rows - 1) * row_bytes;
      if constexpr (kLacksScale) {
        for (float& scale : rest_) scale = weights.grid.factor;
      }
      if (!split_ && !kScalesApart) return;
      const std::byte* scales = scales_of_row(weights, first_row);
      scale_row_bytes_ = scale_row_bytes(weights.grid, weights.columns);
      for (size_t r = 0; r < kPanelRows; ++r)
        scales_[r] = scales + O::smaller(r, rows - 1) * scale_row_bytes_;
    }

    [[gnu::noinline]] const std::byte* repack(size_t block, std::byte* into) const {
      if constexpr (kMaySplit) {
        if (split_) {
          Format::join(weights_.layout, starts_, scales_, block, into);
          return into;
        }
      }
      interleave<V, Format>(starts_, block * Format::kBytes, into);
      return into;
    }

    // What each row's next block lacks of its scale.
    LARDER_INLINE const float* next_scales() {
      if (!kScalesApart || blocks_left_-- > 0) return rest_;
      blocks_left_ = weights_.grid.block_columns / Format::kColumns - 1;
      // The next panel's, at the pace at which this one's are used.
      __builtin_prefetch(scales_[0] + kPanelRows * (scale_row_bytes_ + scale_at_));
      LARDER_UNROLL
      for (size_t r = 0; r < kPanelRows; ++r)
        rest_[r] = O::template load<float>(scales_[r] + scale_at_);
      scale_at_ += sizeof(float);
      return rest_;
    }

    size_t blocks;
    size_t rows;
    const std::byte* start;

   private:
    const Matrix& weights_;
    bool split_;
    const std::byte* starts_[kPanelRows];
    const std::byte* scales_[kPanelRows];
    size_t scale_row_bytes_ = 0;
    size_t scale_at_ = 0;
    size_t blocks_left_ = 0;  // under the scales in `rest_`
    float rest_[kPanelRows];
  };

 public:
  static void run(const Product& product) {
    const size_t tiles = (product.tokens + kTileTokens - 1) / kTileTokens;
    for (size_t tile = 0; tile < tiles; ++tile) {
      const size_t first = product.tokens * tile / tiles;
      const size_t tokens = product.tokens * (tile + 1) / tiles - first;
      for (size_t row = 0; row < product.weights.rows; row += kPanelRows) {
        if (tokens == 1) {
          run_panel<1>(product, row, first, 1);
        } else {
          run_panel<kTileTokens>(product, row, first, tokens);
        }
      }
    }
  }

  static void repack(const Matrix& rows, std::byte* panels) {
    for (size_t row = 0; row < rows.rows; row += kPanelRows) {
      const Panel panel(rows, row);
      for (size_t block = 0; block < panel.blocks; ++block, panels += kPanelBlockBytes) {
        panel.repack(block, panels);
      }
    }
  }

 private:
  template <size_t kMostTokens>
  [[gnu::noinline]] static void run_panel(const Product& product, size_t first_row,
                                          size_t first_token, size_t tokens) {
    if constexpr (kMostTokens == 1) tokens = 1;
    Panel panel(product.weights, first_row);
    const bool repacked = product.weights.layout == Layout::kPanels;
    const std::byte* const* inputs = product.inputs + first_token;

    alignas(64) std::byte staging[kPanelBlockBytes];
    Floats totals[kSlices][kMostTokens];
    Ints dots[kMostTokens];
    for (size_t t = 0; t < tokens; ++t) {
      for (auto& slice : totals) slice[t] = Floats{};
      dots[t] = Ints{};
    }
    for (size_t block = 0; block < panel.blocks; ++block) {
      const std::byte* stored = panel.start + block * kPanelBlockBytes;
      const std::byte* blocks = repacked ? stored : panel.repack(block, staging);
      // Rows are read side by side, so it is the next panel that they fetch ahead.
      const size_t distance = repacked ? Ahead::kPageBytes : panel.blocks * kPanelBlockBytes;
      const Ahead ahead =
          repacked && kMostTokens == 1 ? Ahead::fastest(stored) : Ahead::in_line(stored, distance);
      [[maybe_unused]] const float* rest = panel.next_scales();
      for (size_t slice = 0; slice < kSlices; ++slice) {
        if constexpr (kOneGroup && kMostTokens > 1) {
          ahead.template fetch<kSlices>(slice, 0, Format::kColumns, Format::kColumns);
          add_small_block(totals[slice], inputs, tokens, block, {blocks, slice * V::kLanes});
          continue;
        }
        const auto add = [&]<size_t kWords>(size_t column, const Words(&quants)[kWords],
                                            Ints sub_scale) LARDER_INLINE_LAMBDA {
          ahead.template fetch<kSlices>(slice, column, column + 4 * kWords, Format::kColumns);
          add_group(dots, inputs, tokens, block * sizeof(Input) + column, quants, sub_scale);
#ifndef __clang__  // which cannot give a vector to "X"
          // Or g++ puts all the arithmetic after all the prefetches.
          if constexpr (kMostTokens == 1) asm volatile("" : : "X"(dots[0]));
#endif
        };
        const auto finish = [&](const auto& scales) LARDER_INLINE_LAMBDA {
          for (size_t t = 0; t < tokens; ++t) {
            const Input& input = reinterpret_cast<const Input*>(inputs[t])[block];
            totals[slice][t] = add_block(totals[slice][t], dots[t], scales, input);
            dots[t] = Ints{};
          }
        };
        const size_t lane = slice * V::kLanes;
        if constexpr (kLacksScale) {
          LARDER_UNROLL
          for (size_t part = 0; part < Format::kParts; ++part)
            finish(Format::unpack({blocks, lane}, add, part, O::load(rest + lane)));
        } else {
          finish(Format::unpack({blocks, lane}, add));
        }
      }
    }
    for (size_t row = 0; row < panel.rows; row += V::kLanes) {
      for (size_t t = 0; t < tokens; ++t) {
        O::store_some(product.output + (first_token + t) * product.output_stride + first_row + row,
                      totals[row / V::kLanes][t], panel.rows - row);
      }
    }
  }

  // One pass over the tokens, so that the dot products never leave their registers.
  LARDER_INLINE static void add_small_block(Floats* totals, const std::byte* const* inputs,
                                            size_t tokens, size_t block,
                                            const Slice<V, Format::kBytes>& slice) {
    Words quants[8];
    const auto scales =
        Format::unpack(slice, [&](size_t, const Words(&unpacked)[8], Ints) LARDER_INLINE_LAMBDA {
          LARDER_UNROLL
          for (size_t i = 0; i < 8; ++i) quants[i] = unpacked[i];
        });
    for (size_t t = 0; t < tokens; ++t) {
      const std::byte* input = inputs[t] + block * sizeof(Input);
      Ints dot{};
      add_group(&dot, &input, 1, 0, quants, Ints{} + 1);
      totals[t] = add_block(totals[t], dot, scales, *reinterpret_cast<const Input*>(input));
    }
  }

  template <int kLargest = Format::kLargest, size_t kWords>
  LARDER_INLINE static void add_group(Ints* dots, const std::byte* const* inputs, size_t tokens,
                                      size_t offset, const Words (&quants)[kWords],
                                      Ints sub_scale) {
    if constexpr (kLargest > V::kLargestQuant) {
      LARDER_UNROLL
      for (int shift = 0; shift < 8; shift += 4) {
        Words nibbles[kWords];
        LARDER_UNROLL
        for (size_t i = 0; i < kWords; ++i) nibbles[i] = quants[i] >> shift & kLowNibbles;
        add_group<15>(dots, inputs, tokens, offset, nibbles, sub_scale << shift);
      }
    } else {
      const Ints multiplier = V::multiplier(sub_scale);
      size_t t = 0;
      if constexpr (requires { V::group_dot_two(dots, quants, inputs, offset, multiplier); }) {
        for (; t + 2 <= tokens; t += 2) {
          V::group_dot_two(dots + t, quants, inputs + t, offset, multiplier);
        }
      }
      for (; t < tokens; ++t) {
        const std::byte* input = inputs[t] + offset;
        // Or g++ keeps an offset for every word of a block, and spills them.
        if (!__builtin_constant_p(tokens)) asm("" : "+r"(input));
        dots[t] = V::template group_dot<kLargest>(dots[t], quants, input, multiplier);
      }
    }
  }

  template <typename Scales>
  LARDER_INLINE static Floats add_block(Floats total, Ints dot, const Scales& scales,
                                        const Input& input) {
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
};

}  // namespace larder::kernels::simd
