// The integer product of one panel and a tile of tokens, for targets whose registers hold half of
// a panel's rows. Both slices advance together, so each word of the activations is loaded once for
// both, and the weights are read in the order in which they lie.
//
// The first few tokens meet each word as it is unpacked. If there are more, it is held for them.
#pragma once

#include "kernels/activations.h"
#include "kernels/kernels.h"
#include "kernels/simd/held_blocks.h"
#include "kernels/simd/panel_reader.h"
#include "kernels/simd/read_ahead.h"

namespace larder::kernels::simd {

template <typename V, typename Format, size_t kMostTokens>
class JoinedSlices {
  using O = Ops<V>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Ints = typename V::Ints;
  using Input = Int8Block<Format::kColumns>;
  using Panel = PanelReader<V, Format>;
  using Ahead = ReadAhead<V, Panel::kBlockBytes>;

  static_assert(2 * V::kLanes == kPanelRows);
  static constexpr size_t kWords = Format::kGroupWords;
  static constexpr size_t kGroups = Format::kColumns / 4 / kWords;
  // Quants that are too large for the target are multiplied as two digits, a nibble each.
  static constexpr size_t kDigits = Format::kLargest > V::kLargestQuant ? 2 : 1;
  static constexpr int kLargest = kDigits == 2 ? 15 : Format::kLargest;

  // The most tokens for which nothing is held. With more, sums spill, or the loop outgrows the
  // CPU's cache of decoded instructions.
  static constexpr size_t kFewTokens =
      kDigits == 2 ? (kGroups == 1 ? 2 : 1) : (kWords == 4 ? 3 : 4);
  // Of a larger tile: those that meet the words as they are unpacked, and the rest at a time.
  static constexpr size_t kHoldingTokens = kFewTokens == 1 ? 1 : 2;
  static constexpr size_t kPassingTokens = 3;
  // How far ahead weights are fetched. One token waits for memory, which is fastest at a short
  // lead; but formats with groups of 16 columns may need the end of a block first.
  template <size_t kTokens, bool kHolds>
  static constexpr size_t kLeadBytes = kHolds || kTokens > 1 ? Panel::kBlockBytes + 3072
                                       : kWords == 4         ? Panel::kBlockBytes + 1024
                                                             : 2048;

  using Held = HeldBlocks<V, Format, kDigits, kLargest>;

 public:
  template <size_t kTokens = kFewTokens>
  LARDER_INLINE static void run(const Product& product, size_t first_row, size_t first_token,
                                size_t tokens) {
    if constexpr (kTokens == 0) {
      run_panel<kHoldingTokens, true>(product, first_row, first_token, tokens);
    } else if (tokens == kTokens) {
      run_panel<kTokens, false>(product, first_row, first_token, tokens);
    } else {
      run<kTokens - 1>(product, first_row, first_token, tokens);
    }
  }

 private:
  LARDER_INLINE static Words digit_of(const std::byte* blocks, size_t slice, size_t word,
                                      [[maybe_unused]] size_t digit) {
    const Slice<V, Format::kBytes> rows{blocks, slice * V::kLanes};
    if constexpr (kDigits == 1) {
      return Format::quants(rows, word);
    } else if constexpr (requires { &Format::nibbles; }) {
      return Format::nibbles(rows, word, digit);
    } else {
      return Format::quants(rows, word) >> 4 * digit & kLowNibbles;
    }
  }

  LARDER_INLINE static Ints multiplier_of(const std::byte* blocks, size_t slice, size_t group,
                                          size_t digit) {
    return V::template multiplier<kLargest>(
        sub_scale_of<V, Format>({blocks, slice * V::kLanes}, group) << 4 * digit);
  }

  template <size_t kTokens, bool kHolds>
  [[gnu::noinline]] static void run_panel(const Product& product, size_t first_row,
                                          size_t first_token, size_t tokens) {
    if constexpr (!kHolds) tokens = kTokens;
    const Panel panel(product.weights, first_row);
    const bool repacked = product.weights.layout == Layout::kPanels;
    const std::byte* const* rows = product.inputs + first_token;
    alignas(64) std::byte staging[Panel::kBlockBytes];
    Held held;
    Floats totals[kHolds ? kMostTokens : kTokens][2];
    for (size_t t = 0; t < tokens; ++t) totals[t][0] = totals[t][1] = Floats{};
    const std::byte* inputs[kTokens];
    LARDER_UNROLL
    for (size_t t = 0; t < kTokens; ++t) inputs[t] = rows[t];
    for (size_t block = 0; block < panel.blocks; ++block) {
      const std::byte* stored = panel.start + block * Panel::kBlockBytes;
      // Rows are read side by side, so it is the next panel that they fetch ahead.
      const Ahead ahead = repacked ? Ahead::fastest(stored, kLeadBytes<kTokens, kHolds>)
                                   : Ahead::in_line(stored, panel.blocks * Panel::kBlockBytes);
      const size_t place = block % Held::kBlocks;
      add_stored<kHolds>(repacked ? stored : panel.repack(block, staging), ahead, inputs, totals,
                         held.blocks[place]);
      LARDER_UNROLL
      for (const std::byte*& input : inputs) input += sizeof(Input);
      if constexpr (kHolds) {
        if (place + 1 < Held::kBlocks && block + 1 < panel.blocks) continue;
        held.template pass<kPassingTokens>(block - place, place + 1, rows + kTokens,
                                           tokens - kTokens, totals + kTokens,
                                           [](size_t) LARDER_INLINE_LAMBDA {});
      }
    }
    for (size_t t = 0; t < tokens; ++t) {
      float* output = product.output + (first_token + t) * product.output_stride + first_row;
      O::store_some(output, totals[t][0], panel.rows);
      if (panel.rows > V::kLanes)
        O::store_some(output + V::kLanes, totals[t][1], panel.rows - V::kLanes);
    }
  }

  template <bool kHolds, size_t kTokens>
  LARDER_INLINE static void add_stored(const std::byte* blocks, const Ahead& ahead,
                                       const std::byte* const (&inputs)[kTokens],
                                       Floats (*totals)[2], typename Held::Block& held) {
    const auto keep = [](auto value, auto& place) LARDER_INLINE_LAMBDA {
      if constexpr (kHolds) place = value;
      return value;
    };
    Ints dots[kTokens][2] = {};
    LARDER_UNROLL
    for (size_t group = 0; group < kGroups; ++group) {
      ahead.template fetch<1>(0, group, group + 1, kGroups);
      const std::byte* own = blocks;
      asm volatile("" : "+r"(own));  // or g++ keeps what a later group loads too, and spills it
      V::template panel_dots<kLargest, kWords, kDigits, (kGroups * kDigits > 1)>(
          dots, inputs, 4 * kWords * group,
          [&](size_t i, size_t slice, size_t digit) LARDER_INLINE_LAMBDA {
            return keep(digit_of(own, slice, group * kWords + i, digit),
                        held.digits[group * kDigits + digit][i][slice]);
          },
          [&](size_t slice, size_t digit) LARDER_INLINE_LAMBDA {
            return keep(multiplier_of(blocks, slice, group, digit),
                        held.multipliers[group * kDigits + digit][slice]);
          });
    }
    LARDER_UNROLL
    for (size_t slice = 0; slice < 2; ++slice)
      Held::add_scaled_dots(totals, dots, slice,
                            keep(Format::scales({blocks, slice * V::kLanes}), held.scales[slice]),
                            inputs);
  }
};

}  // namespace larder::kernels::simd
