// The integer product of 32 rows and a tile of tokens, for targets whose registers hold a word of a
// whole panel. Both panels are unpacked 256 columns at a time, and all the tokens pass those.
#pragma once

#include "kernels/kernels.h"
#include "kernels/simd/held_blocks.h"
#include "kernels/simd/panel_reader.h"

namespace larder::kernels::simd {

template <typename V, typename Format, size_t kMostTokens>
class PairedPanels {
  using Panel = PanelReader<V, Format>;
  using Held = HeldBlocks<V, Format>;

  static_assert(V::kLanes == kPanelRows);
  static constexpr size_t kPassingTokens = 4;
  static constexpr size_t kUnpackingTokens = 4;  // unpacking takes as long as so many

 public:
  // The second panel may be short.
  [[gnu::noinline]] static void run(const Product& product, size_t first_row, size_t first_token,
                                    size_t tokens) {
    const Panel panels[] = {{product.weights, first_row},
                            {product.weights, first_row + kPanelRows}};
    const size_t blocks = panels[0].blocks;
    const bool repacked = product.weights.layout == Layout::kPanels;
    typename V::Floats totals[kMostTokens][2];
    for (size_t t = 0; t < tokens; ++t) totals[t][0] = totals[t][1] = typename V::Floats{};

    // The next two panels are fetched at an even pace, from the first group to the last.
    const std::byte* ahead = panels[0].start + 2 * blocks * Panel::kBlockBytes;
    const std::byte* due = ahead;
    const size_t pace = 2 * Panel::kBlockBytes / Held::kGroups / (tokens + kUnpackingTokens) + 1;
    const auto fetch = [&](size_t passing) LARDER_INLINE_LAMBDA {
      for (due += pace * passing; ahead < due; ahead += 64) __builtin_prefetch(ahead, 0, 2);
    };
    Held held;
    for (size_t first = 0; first < blocks; first += Held::kBlocks) {
      const size_t count = Ops<V>::smaller(Held::kBlocks, blocks - first);
      for (size_t i = 0; i < count; ++i) {
        hold(repacked, panels[0], first + i, held.blocks[i], 0, fetch);
        hold(repacked, panels[1], first + i, held.blocks[i], 1, fetch);
      }
      held.template pass<kPassingTokens>(first, count, product.inputs + first_token, tokens, totals,
                                         fetch);
    }
    for (size_t t = 0; t < tokens; ++t) {
      float* output = product.output + (first_token + t) * product.output_stride + first_row;
      Ops<V>::store(output, totals[t][0]);
      Ops<V>::store_some(output + kPanelRows, totals[t][1], panels[1].rows);
    }
  }

 private:
  LARDER_INLINE static void hold(bool repacked, const Panel& panel, size_t block,
                                 typename Held::Block& held, size_t half, auto fetch) {
    alignas(64) std::byte staging[Panel::kBlockBytes];
    const std::byte* stored =
        repacked ? panel.start + block * Panel::kBlockBytes : panel.repack(block, staging);
    held.scales[half] = Format::unpack(
        {stored, 0}, [&](size_t column, const typename V::Words(&quants)[Held::kWords],
                         typename V::Ints sub_scale) LARDER_INLINE_LAMBDA {
          fetch(kUnpackingTokens / 2);
          const size_t group = column / 4 / Held::kWords;
          LARDER_UNROLL
          for (size_t i = 0; i < Held::kWords; ++i) held.digits[group][i][half] = quants[i];
          held.multipliers[group][half] = V::template multiplier<Format::kLargest>(sub_scale);
        });
  }
};

}  // namespace larder::kernels::simd
