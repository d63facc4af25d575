// Quantized weights times int8 activations. A group of a panel's columns is unpacked into
// registers once, and stays there while a tile of tokens passes.
#pragma once

#include "kernels/activations.h"
#include "kernels/kernels.h"
#include "kernels/simd/joined_slices.h"
#include "kernels/simd/paired_panels.h"
#include "kernels/simd/panel_reader.h"
#include "kernels/simd/read_ahead.h"

namespace larder::kernels::simd {

template <typename V, typename Format>
class IntegerProduct {
  using O = Ops<V>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Ints = typename V::Ints;
  static constexpr bool kInHalves = Format::kColumns == 64;
  using Input = Int8Block<kInHalves ? 32 : Format::kColumns>;
  using Panel = PanelReader<V, Format>;

  static constexpr size_t kTileTokens = 48;
  static constexpr size_t kSlices = kPanelRows / V::kLanes;
  static constexpr size_t kPanelBlockBytes = Panel::kBlockBytes;
  using Ahead = ReadAhead<V, kPanelBlockBytes>;
  static constexpr bool kLacksScale = Panel::kLacksScale;
  static constexpr bool kPairs =
      !kLacksScale && !kInHalves && requires { requires V::kPairsPanels; };
  static constexpr bool kJoins = UnpacksWords<Format> && requires { requires V::kJoinsSlices; };
  static constexpr bool kAlwaysInTwos = requires { requires V::kLargestInTwos == 255; };
  static constexpr bool kInTwos = requires { requires Format::kLargest <= V::kLargestInTwos; };
  static constexpr bool kOneGroup = Format::kColumns == 32 && !kLacksScale && !kAlwaysInTwos;

 public:
  static void run(const Product& product) {
    const size_t tiles = (product.tokens + kTileTokens - 1) / kTileTokens;
    for (size_t tile = 0; tile < tiles; ++tile) {
      const size_t first = product.tokens * tile / tiles;
      const size_t tokens = product.tokens * (tile + 1) / tiles - first;
      size_t row = 0;
      if constexpr (kPairs) {
        for (; tokens >= kLeastPairedTokens && row + kPanelRows < product.weights.rows;
             row += 2 * kPanelRows) {
          PairedPanels<V, Format, kTileTokens>::run(product, row, first, tokens);
        }
      }
      for (; row < product.weights.rows; row += kPanelRows) {
        if constexpr (kJoins) {
          JoinedSlices<V, Format, kTileTokens>::run(product, row, first, tokens);
        } else if (tokens == 1) {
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
      const Ahead ahead =
          repacked ? Ahead::fastest(stored, (kMostTokens == 1 ? 2 : 1) * Ahead::kPageBytes)
                   : Ahead::in_line(stored, panel.blocks * kPanelBlockBytes);
      [[maybe_unused]] const float* rest = panel.next_scales();
      for (size_t slice = 0; slice < kSlices; ++slice) {
        const size_t lane = slice * V::kLanes;
        if constexpr (kInHalves || (kOneGroup && kMostTokens > 1)) {
          ahead.template fetch<kSlices>(slice, 0, Format::kColumns, Format::kColumns);
          if constexpr (kInHalves) {
            LARDER_UNROLL
            for (size_t half = 0; half < 2; ++half)
              add_small_block(totals[slice], inputs, tokens, 2 * block + half, {blocks, lane},
                              half);
          } else {
            add_small_block(totals[slice], inputs, tokens, block, {blocks, lane});
          }
          continue;
        }
        [[maybe_unused]] const auto add = [&]<size_t kWords>(size_t column,
                                                             const Words(&quants)[kWords],
                                                             Ints sub_scale) LARDER_INLINE_LAMBDA {
          ahead.template fetch<kSlices>(slice, column, column + 4 * kWords, Format::kColumns);
          add_group(dots, inputs, tokens, block * sizeof(Input), column, quants, sub_scale);
#ifndef __clang__  // which cannot give a vector to "X"
          // Or g++ puts all the arithmetic after all the prefetches.
          if constexpr (kMostTokens == 1) asm volatile("" : : "X"(dots[0]));
#endif
        };
        [[maybe_unused]] const auto finish = [&](const auto& scales) LARDER_INLINE_LAMBDA {
          for (size_t t = 0; t < tokens; ++t) {
            const Input& input = reinterpret_cast<const Input*>(inputs[t])[block];
            totals[slice][t] = add_block<V>(totals[slice][t], dots[t], scales, input);
            dots[t] = Ints{};
          }
        };
        if constexpr (kLacksScale) {
          LARDER_UNROLL
          for (size_t part = 0; part < Format::kParts; ++part)
            finish(Format::unpack({blocks, lane}, add, part, O::load(rest + lane)));
        } else if constexpr (!kInHalves) {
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
                                            const Slice<V, Format::kBytes>& slice, auto... half) {
    Words quants[8];
    const auto scales = Format::unpack(
        slice,
        [&](size_t, const Words(&unpacked)[8], Ints) LARDER_INLINE_LAMBDA {
          LARDER_UNROLL
          for (size_t i = 0; i < 8; ++i) quants[i] = unpacked[i];
        },
        half...);
    for (size_t t = 0; t < tokens; ++t) {
      const std::byte* input = inputs[t] + block * sizeof(Input);
      fetch_later_input<Input>(input, 0);
      Ints dot{};
      add_group(&dot, &input, 1, 0, 0, quants, Ints{} + 1);
      totals[t] = add_block<V>(totals[t], dot, scales, *reinterpret_cast<const Input*>(input));
    }
  }

  template <int kLargest = Format::kLargest, size_t kWords>
  LARDER_INLINE static void add_group(Ints* dots, const std::byte* const* inputs, size_t tokens,
                                      size_t block_at, size_t column, const Words (&quants)[kWords],
                                      Ints sub_scale) {
    if constexpr (kLargest > V::kLargestQuant) {
      LARDER_UNROLL
      for (int shift = 0; shift < 8; shift += 4) {
        Words nibbles[kWords];
        LARDER_UNROLL
        for (size_t i = 0; i < kWords; ++i) nibbles[i] = quants[i] >> shift & kLowNibbles;
        add_group<15>(dots, inputs, tokens, block_at, column, nibbles, sub_scale << shift);
      }
    } else {
      const size_t offset = block_at + column;
      const Ints multiplier = V::template multiplier<kLargest>(sub_scale);
      size_t t = 0;
      if constexpr (kInTwos) {
        for (; t + 2 <= tokens; t += 2) {
          const std::byte* pair[] = {inputs[t] + offset, inputs[t + 1] + offset};
          asm("" : "+r"(pair[0]), "+r"(pair[1]));  // as below
          fetch_later_input<Input>(pair[0] - column, column);
          fetch_later_input<Input>(pair[1] - column, column);
          Ints both[] = {dots[t], dots[t + 1]};
          V::template group_dots<kLargest>(both, quants, {pair[0], pair[1]}, multiplier);
          dots[t] = both[0];
          dots[t + 1] = both[1];
        }
      }
      for (; t < tokens; ++t) {
        const std::byte* input = inputs[t] + offset;
        // Or g++ keeps an offset for every word of a block, and spills them.
        if (!__builtin_constant_p(tokens)) {
          asm("" : "+r"(input));
          fetch_later_input<Input>(input - column, column);
        }
        dots[t] = V::template group_dot<kLargest>(dots[t], quants, input, multiplier);
      }
    }
  }
};

}  // namespace larder::kernels::simd
