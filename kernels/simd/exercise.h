// The inner loops of the products, with nothing to unpack and nothing to wait for. They measure a
// machine's peak arithmetic.
#pragma once

#include "kernels/simd/vector.h"

namespace larder::kernels::simd {

template <typename V>
size_t exercise(bool floats) {
  constexpr size_t kRounds = 1 << 17;
  constexpr size_t kChains = 10;
  // So that the compiler can neither know these numbers, nor leave their sums out.
  const auto hide = [](auto& value) LARDER_INLINE_LAMBDA { asm volatile("" : "+m"(value)); };
  if (floats) {
    typename V::Floats sums[kChains] = {};
    typename V::Floats factor{};
    hide(sums);
    hide(factor);
    for (size_t round = 0; round < kRounds; ++round) {
      LARDER_UNROLL
      for (auto& sum : sums) sum = V::fma(sum, factor, factor);
    }
    hide(sums);
    return kRounds * kChains * V::kLanes;
  }
  typename V::Words words[8] = {};
  typename V::Ints multiplier{};
  typename V::Ints total{};
  std::byte quants[kChains][32] = {};
  hide(words);
  hide(multiplier);
  if constexpr (requires { requires V::kJoinsSlices || V::kPairsPanels; }) {
    constexpr size_t kTokens = V::kRegisters < 32 ? 3 : 4;
    const std::byte* tokens[kTokens];
    for (size_t t = 0; t < kTokens; ++t) tokens[t] = quants[t];
    typename V::Ints totals[kTokens][2] = {};
    typename V::Words panel[8][2] = {};
    for (size_t round = 0; round < kRounds; ++round) {
      hide(quants);
      hide(panel);
      V::template panel_dots<15, 8, 1, true>(
          totals, tokens, 0,
          [&](size_t i, size_t slice, size_t) LARDER_INLINE_LAMBDA { return panel[i][slice]; },
          [&](size_t, size_t) LARDER_INLINE_LAMBDA { return multiplier; });
    }
    hide(totals);
    return kRounds * kTokens * 2 * V::kLanes * 32;
  }
  for (size_t round = 0; round < kRounds; ++round) {
    hide(quants);
    for (const auto& group : quants) {
      total = V::template group_dot<15>(total, words, group, multiplier);
    }
  }
  hide(total);
  return kRounds * kChains * V::kLanes * 32;
}

}  // namespace larder::kernels::simd
