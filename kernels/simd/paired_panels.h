// The integer product of 32 rows and a tile of tokens, for targets whose registers hold a group of
// two panels. Each word of the activations is then loaded once for both.
#pragma once

#include "kernels/activations.h"
#include "kernels/kernels.h"
#include "kernels/simd/panel_reader.h"
#include "kernels/simd/read_ahead.h"

namespace larder::kernels::simd {

template <typename V, typename Format, size_t kMostTokens>
class PairedPanels {
  using Words = typename V::Words;
  using Ints = typename V::Ints;
  using Input = Int8Block<Format::kColumns>;
  using Panel = PanelReader<V, Format>;

  static_assert(V::kLanes == kPanelRows);
  static constexpr size_t kBlockBytes = Panel::kBlockBytes;

  // A block that waits for the other panel's.
  struct Unpacked {
    template <size_t kWords>
    LARDER_INLINE void operator()(size_t column, const Words (&group)[kWords], Ints sub_scale) {
      LARDER_UNROLL
      for (size_t i = 0; i < kWords; ++i) quants[column / 4 + i] = group[i];
      sub_scales[column / 4 / kWords] = sub_scale;
    }

    Words quants[Format::kColumns / 4];
    Ints sub_scales[Format::kColumns / 8];
  };

 public:
  // The second panel may be short.
  [[gnu::noinline]] static void run(const Product& product, size_t first_row, size_t first_token,
                                    size_t tokens) {
    const Panel panels[] = {{product.weights, first_row},
                            {product.weights, first_row + kPanelRows}};
    const bool repacked = product.weights.layout == Layout::kPanels;
    const std::byte* const* inputs = product.inputs + first_token;

    alignas(64) std::byte staging[2][kBlockBytes];
    typename V::Floats totals[kMostTokens][2];
    Ints dots[kMostTokens][2];
    for (size_t t = 0; t < tokens; ++t) {
      totals[t][0] = totals[t][1] = typename V::Floats{};
      dots[t][0] = dots[t][1] = Ints{};
    }
    for (size_t block = 0; block < panels[0].blocks; ++block) {
      const auto unpack = [&](size_t i, auto& add) LARDER_INLINE_LAMBDA {
        const std::byte* blocks =
            repacked ? panels[i].start + block * kBlockBytes : panels[i].repack(block, staging[i]);
        return Format::unpack({blocks, 0},
                              [&](size_t column, const auto& group, Ints sub_scale)
                                  LARDER_INLINE_LAMBDA { add(column, group, sub_scale); });
      };
      const auto input_of = [&](size_t t) LARDER_INLINE_LAMBDA {
        return reinterpret_cast<const Input*>(inputs[t]) + block;
      };
      Unpacked upper;
      const auto upper_scales = unpack(0, upper);
      const auto finish = [&](size_t t, const Ints(&both)[2],
                              const auto& lower_scales) LARDER_INLINE_LAMBDA {
        totals[t][0] = add_block<V>(totals[t][0], both[0], upper_scales, *input_of(t));
        totals[t][1] = add_block<V>(totals[t][1], both[1], lower_scales, *input_of(t));
      };
      if constexpr (Format::kColumns == 32) {
        Unpacked lower;
        const auto lower_scales = unpack(1, lower);
        fetch_next_pair(panels, block, 0, Format::kColumns);
        for (size_t t = 0; t < tokens; ++t) {
          fetch_later_input<Input>(input_of(t), 0);
          Ints sums[2];
          V::template pair_of_dots<8>(sums, upper.quants, lower.quants, input_of(t)->quants);
          finish(t, sums, lower_scales);
        }
      } else {
        const auto add = [&]<size_t kWords>(size_t column, const Words(&lower)[kWords],
                                            Ints sub_scale) LARDER_INLINE_LAMBDA {
          fetch_next_pair(panels, block, column, column + 4 * kWords);
          for (size_t t = 0; t < tokens; ++t) {
            const std::int8_t* input = input_of(t)->quants + column;
            asm("" : "+r"(input));  // or g++ keeps an offset for every word, and spills them
            fetch_later_input<Input>(input - column, column);
            Ints sums[2];
            V::template pair_of_dots<kWords>(sums, upper.quants + column / 4, lower, input);
            dots[t][0] += sums[0] * upper.sub_scales[column / 4 / kWords];
            dots[t][1] += sums[1] * sub_scale;
          }
        };
        const auto lower_scales = unpack(1, add);
        for (size_t t = 0; t < tokens; ++t) {
          finish(t, dots[t], lower_scales);
          dots[t][0] = dots[t][1] = Ints{};
        }
      }
    }
    for (size_t t = 0; t < tokens; ++t) {
      float* output = product.output + (first_token + t) * product.output_stride + first_row;
      Ops<V>::store(output, totals[t][0]);
      Ops<V>::store_some(output + kPanelRows, totals[t][1], panels[1].rows);
    }
  }

 private:
  LARDER_INLINE static void fetch_next_pair(const Panel (&panels)[2], size_t block,
                                            size_t first_column, size_t end_column) {
    LARDER_UNROLL
    for (const Panel& panel : panels) {
      ReadAhead<V, kBlockBytes>::in_line(panel.start + block * kBlockBytes,
                                         2 * panel.blocks * kBlockBytes)
          .template fetch<1>(0, first_column, end_column, Format::kColumns);
    }
  }
};

}  // namespace larder::kernels::simd
