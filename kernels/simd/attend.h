// Scores have one key in each lane and results one channel, so no sum crosses lanes. Query heads
// are taken in tiles that share each load of the cache. To keep memory busy throughout, scoring
// fetches the span's values ahead, and mixing the next span's keys.
#pragma once

#include "kernels/attention.h"
#include "kernels/simd/formats/floats.h"
#include "kernels/simd/rows.h"

namespace larder::kernels::simd {

// CacheType::kQ8_0, before its scales.
template <typename V>
struct ScaledBytes {
  static constexpr size_t kBytes = 1;

  LARDER_INLINE static auto widen(const std::byte* line, size_t, size_t lane) {
    return Ops<V>::to_floats(V::load_bytes(line + lane));
  }
};

template <typename V, typename Format>
class Attend {
  using O = Ops<V>;
  using Floats = typename V::Floats;

  // Independent sums, enough to hide the latency of an FMA.
  static constexpr size_t kSums = V::kRegisters / 2;
  static constexpr size_t kLineBytes = 16 * Format::kBytes;  // a channel's keys; 16 of a value
  static constexpr bool kScaled = Format::kBytes == 1;

 public:
  explicit Attend(const Span& span) : span_(span), offsets_(head_offsets(span.layout)) {}

  void run(float* results) const { run_tiles<kMostHeads>(0, results); }

  void rate(const float* weights, float* ratings) const {
    for (size_t i = 0; i < span_.end - span_.first; ++i) ratings[i] = 0;
    rate_tiles<kMostHeads>(0, weights, ratings);
  }

 private:
  static constexpr size_t kMostHeads = O::kParts == 1 ? 8 : 4;
  template <size_t kHeads>
  static constexpr size_t kLinesFor =
      kSums / O::kParts / kHeads < 8 ? kSums / O::kParts / kHeads : 8;

  template <size_t kHeads>
  void rate_tiles(size_t head, const float* weights, float* ratings) const {
    const size_t count = span_.end - span_.first;
    for (; head + kHeads <= span_.heads; head += kHeads) {
      float scores[kHeads * kSpanKeys];
      score<kHeads, kLinesFor<kHeads>>(span_.queries + head * span_.layout.key_width,
                                       span_.first / kPageKeys, scores);
      for (size_t h = 0; h < kHeads; ++h) {
        const float* own = scores + h * kSpanKeys + span_.first % kSpanKeys;
        for (size_t at = 0; at < count; at += V::kLanes) {
          const Floats found = O::load_some(own + at, count - at);
          const Floats sum = V::fma(found < 0 ? Floats{} : found, O::splat(weights[head + h]),
                                    O::load_some(ratings + at, count - at));
          O::store_some(ratings + at, sum, count - at);
        }
      }
    }
    if constexpr (kHeads > 1) rate_tiles<1>(head, weights, ratings);
  }

  template <size_t kHeads>
  void run_tiles(size_t head, float* results) const {
    constexpr size_t kLines = kLinesFor<kHeads>;
    const size_t width = padded_width(span_.layout.value_width);
    const size_t stride = span_result_floats(span_.layout.value_width);
    const size_t first = span_.first % kSpanKeys;
    const size_t end = first + span_.end - span_.first;
    for (; head + kHeads <= span_.heads; head += kHeads) {
      float scores[kHeads * kSpanKeys];
      score<kHeads, kLines>(span_.queries + head * span_.layout.key_width, span_.first / kPageKeys,
                            scores);
      float* result = results + head * stride;
      for (size_t h = 0; h < kHeads; ++h) {
        for (size_t back = 0; back < span_.biased; ++back)
          scores[h * kSpanKeys + end - 1 - back] += span_.biases[(head + h) * kSpanKeys + back];
        weigh(scores + h * kSpanKeys, first, end, result + h * stride + width);
      }
      mix<kHeads, kLines>(scores, 0, width, result, stride);
    }
    if constexpr (kHeads > 1) run_tiles<kHeads / 2>(head, results);
  }

  const std::byte* page_at(size_t page) const { return span_.pages[page] + span_.head_offset; }

  template <size_t kBytes>
  LARDER_INLINE static void fetch_ahead(const std::byte* bytes) {
    LARDER_UNROLL
    for (size_t at = 0; at < kBytes; at += 64) __builtin_prefetch(bytes + at, 0, 2);
  }

  // sums[head][i] += factor(head) * numbers(line, lane) * scales(line, lane)
  template <size_t kHeads, size_t kCount, typename Line, typename Scales, typename Factor>
  LARDER_INLINE static void accumulate(Floats (&sums)[kHeads][kCount], Line line, Scales scales,
                                       Factor factor) {
    Floats cached[kCount];
    LARDER_UNROLL
    for (size_t i = 0; i < kCount; ++i) {
      cached[i] = Format::widen(line(i / O::kParts), 0, i % O::kParts * V::kLanes);
      if constexpr (kScaled) cached[i] *= scales(i / O::kParts, i % O::kParts * V::kLanes);
    }
    LARDER_UNROLL
    for (size_t h = 0; h < kHeads; ++h) {
      const Floats times = O::splat(factor(h));
      LARDER_UNROLL
      for (size_t i = 0; i < kCount; ++i) sums[h][i] = V::fma(times, cached[i], sums[h][i]);
    }
  }

  template <size_t kHeads, size_t kCount>
  LARDER_INLINE static void store_sums(const Floats (&sums)[kHeads][kCount], float scale, float* to,
                                       size_t stride) {
    LARDER_UNROLL
    for (size_t h = 0; h < kHeads; ++h) {
      LARDER_UNROLL
      for (size_t i = 0; i < kCount; ++i)
        O::store(to + h * stride + i * V::kLanes, sums[h][i] * scale);
    }
  }

  template <size_t kHeads, size_t kPages>
  void score(const float* queries, size_t page, float* scores) const {
    const size_t width = span_.layout.key_width;
    for (; (page + kPages - 1) * kPageKeys < span_.end; page += kPages) {
      const std::byte* keys[kPages];
      LARDER_UNROLL
      for (size_t p = 0; p < kPages; ++p) keys[p] = page_at(page + p);
      Floats sums[kHeads][kPages * O::kParts] = {};
      for (size_t i = 0; i < width; ++i) {
        const size_t scales = offsets_.key_scales + i / kScaledChannels * kPageKeys * sizeof(float);
        LARDER_UNROLL
        for (const std::byte* key : keys) fetch_ahead<1>(key + i * kLineBytes + offsets_.values);
        accumulate(
            sums, [&](size_t p) LARDER_INLINE_LAMBDA { return keys[p] + i * kLineBytes; },
            [&](size_t p, size_t lane)
                LARDER_INLINE_LAMBDA { return O::load(keys[p] + scales + lane * sizeof(float)); },
            [&](size_t h) LARDER_INLINE_LAMBDA { return queries[h * width + i]; });
      }
      store_sums(sums, span_.scale, scores + page * kPageKeys % kSpanKeys, kSpanKeys);
    }
    if constexpr (kPages > 1) score<kHeads, kPages / 2>(queries, page, scores);
  }

  // Turns scores [first, end) into weights, and writes the largest score and the weights' sum.
  static void weigh(float* scores, size_t first, size_t end, float* summary) {
    const float largest = Rows<V>::largest(scores + first, end - first);
    const size_t aligned = first - first % reference::kLanes;
    for (size_t i = aligned; i < first; ++i) scores[i] = -__builtin_inff();
    summary[0] = largest;
    summary[1] = Rows<V>::exp_and_sum(scores + aligned, largest, end - aligned, scores + aligned);
  }

  template <size_t kHeads, size_t kLines>
  void mix(const float* weights, size_t channel, size_t width, float* results,
           size_t stride) const {
    const size_t row_bytes = width * Format::kBytes;
    for (; channel + 16 * kLines <= width; channel += 16 * kLines) {
      Floats sums[kHeads][kLines * O::kParts] = {};
      for (size_t key = span_.first; key < span_.end;) {
        const std::byte* page = page_at(key / kPageKeys);
        const std::byte* row =
            page + offsets_.values + key % kPageKeys * row_bytes + channel * Format::kBytes;
        const size_t later = key + kSpanKeys < span_.next_end ? key + kSpanKeys : key;
        const std::byte* ahead = page_at(later / kPageKeys) + channel * kLineBytes;
        const size_t count = O::smaller(span_.end - key, kPageKeys - key % kPageKeys);
        const float* weight = weights + key % kSpanKeys;
        for (size_t i = 0; i < count; ++i, row += row_bytes) {
          const size_t scales = (key % kPageKeys + i) * offsets_.scales_per_value;
          fetch_ahead<kLines * kLineBytes>(ahead + i * kLines * kLineBytes);
          accumulate(
              sums, [&](size_t line) LARDER_INLINE_LAMBDA { return row + line * kLineBytes; },
              [&](size_t line, size_t) LARDER_INLINE_LAMBDA {
                const size_t index = scales + (channel + 16 * line) / kScaledChannels;
                return O::template load<float>(page + offsets_.value_scales +
                                               index * sizeof(float));
              },
              [&](size_t h) LARDER_INLINE_LAMBDA { return weight[h * kSpanKeys + i]; });
        }
        key += count;
      }
      store_sums(sums, 1, results + channel, stride);
    }
    if constexpr (kLines > 1) mix<kHeads, kLines / 2>(weights, channel, width, results, stride);
  }

  const Span& span_;
  HeadOffsets offsets_;
};

}  // namespace larder::kernels::simd
