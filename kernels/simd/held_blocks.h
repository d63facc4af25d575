// 256 columns of two registers' worth of rows, unpacked in the L1 cache. Tokens pass them a few at
// a time with their sums in registers, and each word of the activations is loaded once for both.
#pragma once

#include "kernels/activations.h"
#include "kernels/simd/panel.h"

namespace larder::kernels::simd {

// A quant is kDigits digits, each of at most kLargest and with a multiplier of its own.
template <typename V, typename Format, size_t kDigits = 1, int kLargest = Format::kLargest>
struct HeldBlocks {
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  using Input = Int8Block<Format::kColumns>;
  using Scales = decltype(Format::unpack({}, [](auto&&...) {}));

  static constexpr size_t kBlocks = 256 / Format::kColumns;
  static constexpr size_t kWords = Scales::kSumColumns / 4;  // of a group
  static constexpr size_t kGroups = Format::kColumns / 4 / kWords;

  struct Block {
    typename V::Words digits[kGroups * kDigits][kWords][2];
    Ints multipliers[kGroups * kDigits][2];
    Scales scales[2];
  };

  // Adds the first `count` blocks, which are the matrix's from `first_block` on, to the totals of
  // each token. on_group(tokens) is called for each group that so many tokens meet.
  template <size_t kTokens>
  LARDER_INLINE void pass(size_t first_block, size_t count, const std::byte* const* rows,
                          size_t tokens, Floats (*totals)[2], auto on_group) const {
    for (; tokens >= kTokens; tokens -= kTokens, rows += kTokens, totals += kTokens) {
      const std::byte* inputs[kTokens];
      LARDER_UNROLL
      for (size_t t = 0; t < kTokens; ++t) inputs[t] = rows[t] + first_block * sizeof(Input);
      for (size_t block = 0; block < (kBlocks == 1 ? 1 : count); ++block) {
        add(blocks[block], inputs, totals, on_group);
        LARDER_UNROLL
        for (const std::byte*& input : inputs) input += sizeof(Input);
      }
    }
    if constexpr (kTokens > 1)
      pass<(kTokens + 1) / 2>(first_block, count, rows, tokens, totals, on_group);
  }

  template <size_t kTokens>
  LARDER_INLINE static void add_scaled_dots(Floats (*totals)[2], const Ints (&dots)[kTokens][2],
                                            size_t half, const Scales& scales,
                                            const std::byte* const (&inputs)[kTokens]) {
    LARDER_UNROLL
    for (size_t t = 0; t < kTokens; ++t) {
      totals[t][half] = add_block<V>(totals[t][half], dots[t][half], scales,
                                     *reinterpret_cast<const Input*>(inputs[t]));
    }
  }

  Block blocks[kBlocks];

 private:
  template <size_t kTokens>
  LARDER_INLINE static void add(const Block& block, const std::byte* const (&inputs)[kTokens],
                                Floats (*totals)[2], auto on_group) {
    Ints dots[kTokens][2] = {};
#pragma GCC unroll 1
    for (size_t step = 0; step < kGroups * kDigits; ++step) {
      if constexpr (kGroups < kDigits) asm("" : "+r"(step));  // or g++ unrolls it all the same
      on_group(kTokens);
      V::template panel_dots<kLargest, kWords, 1, (kGroups * kDigits > 1)>(
          dots, inputs, step / kDigits * 4 * kWords,
          [&](size_t i, size_t half, size_t)
              LARDER_INLINE_LAMBDA { return block.digits[step][i][half]; },
          [&](size_t half, size_t) LARDER_INLINE_LAMBDA { return block.multipliers[step][half]; });
    }
    LARDER_UNROLL
    for (size_t half = 0; half < 2; ++half)
      add_scaled_dots(totals, dots, half, block.scales[half], inputs);
  }
};

}  // namespace larder::kernels::simd
