// The two ways in which x86 multiplies bytes, over registers R of either width.
#pragma once

#include "kernels/simd/panel.h"

namespace larder::kernels::x86 {

// Or g++ puts off each chain of sums until its last use, and spills what all of them need.
LARDER_INLINE static void compute_now(auto& vector) { asm volatile("" : "+v"(vector)); }

// vpmaddubsw, then vpmaddwd.
template <typename R>
struct PairwiseDots : R {
  using typename R::Ints;
  using typename R::Words;

  // vpmaddubsw saturates at 16 bits.
  static constexpr int kLargestQuant = 127;
  // Only nibbles make chains of additions that are long enough for it to pay.
  static constexpr int kLargestInTwos = R::kRegisters < 32 ? 15 : 0;
  static constexpr bool kJoinsSlices = 2 * R::kLanes == kPanelRows;

  LARDER_INLINE static Ints pair_dot(Ints total, Words a, Words b) {
    return total + R::multiply_halves(a, b);
  }

  // In both halves of each lane.
  template <int kLargest>
  LARDER_INLINE static Ints multiplier(Ints sub_scale) {
    return Ints(simd::Ops<R>::pick_bytes(Words(sub_scale), 0x01000100));
  }

  template <int kLargest, std::size_t kWords>
  LARDER_INLINE static Ints group_dot(Ints total, const Words (&words)[kWords],
                                      const std::byte* quants, Ints multiplier) {
    group_dots<kLargest>(&total, words, {quants}, multiplier);
    return total;
  }

  // For several tokens. Their chains of additions are interleaved, so that neither waits.
  template <int kLargest, std::size_t kWords, std::size_t kTokens>
  LARDER_INLINE static void group_dots(Ints* totals, const Words (&words)[kWords],
                                       const std::byte* const (&quants)[kTokens], Ints multiplier) {
    constexpr std::size_t kRun = kRunOf<kLargest>;
    Words sums[kTokens] = {};
    LARDER_UNROLL
    for (std::size_t i = 0; i < kWords; ++i) {
      LARDER_UNROLL
      for (std::size_t t = 0; t < kTokens; ++t) {
        const Words products =
            R::multiply_bytes(words[i], simd::Ops<R>::splat_word(quants[t] + 4 * i));
        sums[t] = i % kRun == 0 ? products : add_16_in_order(sums[t], products);
        if ((i + 1) % kRun == 0 || i + 1 == kWords) {
          totals[t] = add_32_in_order(totals[t], R::multiply_halves(sums[t], Words(multiplier)));
        }
      }
    }
  }

  // For both slices of a panel, which share each word of the activations. A quant may come as
  // several digits. word(i, slice, digit) is asked for just before its use, so that few registers
  // hold weights; multiplier(slice, digit) likewise. Without kScaled that is one.
  template <int kLargest, std::size_t kWords, std::size_t kDigits, bool kScaled,
            std::size_t kTokens>
  LARDER_INLINE static void panel_dots(Ints (&totals)[kTokens][2],
                                       const std::byte* const (&inputs)[kTokens],
                                       std::size_t column, auto word, auto multiplier) {
    constexpr std::size_t kRun = kRunOf<kLargest>;
    constexpr std::size_t kChains = 2 * kDigits;
    Words sums[kTokens][kChains] = {};
    LARDER_UNROLL
    for (std::size_t i = 0; i < kWords; ++i) {
      Words weights[kChains] = {};
      Words quants[kTokens] = {};
      LARDER_UNROLL
      for (std::size_t step = 0; step < kTokens * kChains; ++step) {
        // The fewer of the two stay in registers while the others pass.
        const std::size_t t = kTokens < kChains ? step % kTokens : step / kChains;
        const std::size_t c = kTokens < kChains ? step / kTokens : step % kChains;
        if (t == 0) weights[c] = word(i, c / kDigits, c % kDigits);
        if (t == 0) compute_now(weights[c]);
        if (c == 0) quants[t] = simd::Ops<R>::splat_word(inputs[t] + column + 4 * i);
        const Words products = R::multiply_bytes(weights[c], quants[t]);
        sums[t][c] = i % kRun == 0 ? products : add_16_in_order(sums[t][c], products);
        compute_now(sums[t][c]);
      }
      if ((i + 1) % kRun != 0 && i + 1 != kWords) continue;
      LARDER_UNROLL
      for (std::size_t c = 0; c < kChains; ++c) {
        const auto times = Words(multiplier(c / kDigits, c % kDigits));
        LARDER_UNROLL
        for (std::size_t t = 0; t < kTokens; ++t) {
          totals[t][c / kDigits] += R::multiply_halves(sums[t][c], times);
          compute_now(totals[t][c / kDigits]);
        }
      }
    }
  }

 private:
  // As many products as 16 bits hold are summed before the one multiplication that widens them.
  template <int kLargest>
  static constexpr std::size_t kRunOf = INT16_MAX / (2 * 127 * kLargest);

  // Free to reorder the additions in a sum, g++ computes all its terms first, and spills them.
  LARDER_INLINE static Words add_16_in_order(Words a, Words b) {
    asm("vpaddw %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
  }

  LARDER_INLINE static Ints add_32_in_order(Ints a, Ints b) {
    asm("vpaddd %1, %2, %0" : "=v"(a) : "vm"(a), "v"(b));
    return a;
  }
};

// vpdpbusd.
template <typename R>
struct VnniDots : R {
  using typename R::Ints;
  using typename R::Words;

  static constexpr int kLargestQuant = 255;
  static constexpr bool kPairsPanels = R::kLanes == kPanelRows;
  static constexpr bool kJoinsSlices = 2 * R::kLanes == kPanelRows;

  LARDER_INLINE static Ints pair_dot(Ints total, Words a, Words b) {
    return R::add_half_products(total, a, b);
  }

  template <int kLargest>
  LARDER_INLINE static Ints multiplier(Ints sub_scale) {
    return kIsNarrow<kLargest> ? sub_scale & 0xFFFF : sub_scale;
  }

  template <int kLargest, std::size_t kWords>
  LARDER_INLINE static Ints group_dot(Ints total, const Words (&words)[kWords],
                                      const std::byte* quants, Ints multiplier) {
    // Two chains, since each vpdpbusd waits four cycles for the one before.
    Ints sums[2] = {};
    LARDER_UNROLL
    for (std::size_t i = 0; i < kWords; ++i) {
      sums[i % 2] = R::add_byte_products(sums[i % 2], words[i], quants + 4 * i);
    }
    if constexpr (kIsNarrow<kLargest> && kWords > kNarrowWords)
      return add_scaled<kLargest>(add_scaled<kLargest>(total, sums[0], multiplier), sums[1],
                                  multiplier);
    return add_scaled<kLargest>(total, sums[0] + sums[1], multiplier);
  }

  // As in PairwiseDots, for two slices or for two panels.
  template <int kLargest, std::size_t kWords, std::size_t kDigits, bool kScaled,
            std::size_t kTokens>
  LARDER_INLINE static void panel_dots(Ints (&totals)[kTokens][2],
                                       const std::byte* const (&inputs)[kTokens],
                                       std::size_t column, auto word, auto multiplier) {
    static_assert(kDigits == 1);
    constexpr std::size_t kRun = kScaled && kIsNarrow<kLargest> ? kNarrowWords : kWords;
    LARDER_UNROLL
    for (std::size_t first = 0; first < kWords; first += kRun) {
      Ints sums[kTokens][2] = {};
      LARDER_UNROLL
      for (std::size_t i = first; i < first + kRun; ++i) {
        const Words weights[] = {word(i, 0, 0), word(i, 1, 0)};
        LARDER_UNROLL
        for (std::size_t t = 0; t < kTokens; ++t) {
          const Words quants = simd::Ops<R>::splat_word(inputs[t] + column + 4 * i);
          sums[t][0] = R::add_byte_products(sums[t][0], weights[0], quants);
          sums[t][1] = R::add_byte_products(sums[t][1], weights[1], quants);
          if constexpr (kJoinsSlices) compute_now(sums[t][0]);
          if constexpr (kJoinsSlices) compute_now(sums[t][1]);
        }
      }
      LARDER_UNROLL
      for (std::size_t i = 0; i < 2 * kTokens; ++i) {
        Ints& total = totals[i / 2][i % 2];
        const Ints sum = sums[i / 2][i % 2];
        total = kScaled ? add_scaled<kLargest>(total, sum, multiplier(i % 2, 0)) : total + sum;
        if constexpr (kJoinsSlices) compute_now(total);
      }
    }
  }

 private:
  // The products of so many words of nibbles fit 16 bits, and one instruction then scales and adds.
  static constexpr std::size_t kNarrowWords = 4;
  template <int kLargest>
  static constexpr bool kIsNarrow = 4 * kNarrowWords * 127 * kLargest <= INT16_MAX;

  template <int kLargest>
  LARDER_INLINE static Ints add_scaled(Ints total, Ints sum, Ints multiplier) {
    if constexpr (kIsNarrow<kLargest>) return pair_dot(total, Words(sum), Words(multiplier));
    return total + sum * multiplier;
  }
};

}  // namespace larder::kernels::x86
