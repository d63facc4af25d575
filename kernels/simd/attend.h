// Scores have one key in each lane and results one channel, so no sum crosses lanes. Query heads
// are taken in tiles that share each load of the cache, and a band of tiles finishes a few pages'
// keys, or their values, while those are in the L1 cache. To keep memory busy throughout, the work
// on each page fetches a later one: the span's keys, then its values, then the next span's keys.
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
  explicit Attend(const Span& span)
      : span_(span),
        offsets_(head_offsets(span.layout)),
        width_(padded_width(span.layout.value_width)),
        stride_(span_result_floats(span.layout.value_width)),
        first_page_(span.first / kPageKeys),
        end_page_((span.end + kPageKeys - 1) / kPageKeys) {}

  void run(float* results) const { run_bands<kTileHeads>(0, results); }

  void rate(const float* weights, float* ratings) const {
    for (size_t i = 0; i < span_.end - span_.first; ++i) ratings[i] = 0;
    rate_bands<kTileHeads>(0, weights, ratings);
  }

 private:
  static constexpr size_t kTileHeads = O::kParts == 1 ? 8 : 4;
  static constexpr size_t kBandHeads = 8;
  template <size_t kHeads>
  static constexpr size_t kLinesFor =
      kSums / O::kParts / kHeads < 8 ? kSums / O::kParts / kHeads : 8;
  // Pages whose values are added between a load of the results and their store.
  static constexpr size_t kMixedPages = 4;
  // How many pages ahead the cache is fetched.
  template <size_t kHeads>
  static constexpr size_t kLead = kLinesFor<kHeads> < kMixedPages ? kMixedPages : kLinesFor<kHeads>;

  // The span's keys in one page, for mix().
  struct ValuePage {
    const std::byte* values;
    const std::byte* scales;
    const float* weights;  // of the band's first head
    size_t count;
    const std::byte* ahead;
  };

  template <size_t kHeads>
  size_t tiles_from(size_t head) const {
    return O::smaller(kBandHeads, span_.heads - head) / kHeads;
  }

  template <size_t kHeads>
  void rate_bands(size_t head, const float* weights, float* ratings) const {
    const size_t count = span_.end - span_.first;
    while (const size_t tiles = tiles_from<kHeads>(head)) {
      alignas(64) float scores[kBandHeads * kSpanKeys];
      score<kHeads, kLinesFor<kHeads>>(head, tiles, first_page_, scores);
      for (size_t h = 0; h < tiles * kHeads; ++h, ++head) {
        const float* own = scores + h * kSpanKeys + span_.first % kSpanKeys;
        for (size_t at = 0; at < count; at += V::kLanes) {
          const Floats found = O::load_some(own + at, count - at);
          const Floats sum = V::fma(found < 0 ? Floats{} : found, O::splat(weights[head]),
                                    O::load_some(ratings + at, count - at));
          O::store_some(ratings + at, sum, count - at);
        }
      }
    }
    if constexpr (kHeads > 1) rate_bands<1>(head, weights, ratings);
  }

  template <size_t kHeads>
  void run_bands(size_t head, float* results) const {
    const size_t first = span_.first % kSpanKeys;
    const size_t end = first + span_.end - span_.first;
    while (const size_t tiles = tiles_from<kHeads>(head)) {
      alignas(64) float scores[kBandHeads * kSpanKeys];
      score<kHeads, kLinesFor<kHeads>>(head, tiles, first_page_, scores);
      float* result = results + head * stride_;
      for (size_t h = 0; h < tiles * kHeads; ++h, ++head) {
        for (size_t back = 0; back < span_.biased; ++back)
          scores[h * kSpanKeys + end - 1 - back] += span_.biases[head * kSpanKeys + back];
        weigh(scores + h * kSpanKeys, first, end, result + h * stride_ + width_);
        __builtin_memset(result + h * stride_, 0, width_ * sizeof(float));
      }
      for (size_t page = first_page_; page < end_page_; page += kMixedPages) {
        ValuePage pages[kMixedPages];
        const size_t count = O::smaller(kMixedPages, end_page_ - page);
        for (size_t p = 0; p < count; ++p) pages[p] = value_page(page + p, kLead<kHeads>, scores);
        mix<kHeads, kLinesFor<kHeads>>(tiles, pages, count, 0, result);
      }
    }
    if constexpr (kHeads > 1) run_bands<kHeads / 2>(head, results);
  }

  const std::byte* page_at(size_t page) const { return span_.pages[page] + span_.head_offset; }

  // What is read in a turn, which counts on from the keys' pages through the values'.
  const std::byte* read_in(size_t turn) const {
    const size_t pages = end_page_ - first_page_;
    if (turn < end_page_) return page_at(turn);
    if (turn < end_page_ + pages) return page_at(turn - pages) + offsets_.values;
    const bool follows = (turn - pages) * kPageKeys < span_.next_end;
    return follows ? page_at(turn - pages) : page_at(end_page_ - 1) + offsets_.values;
  }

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
  void score(size_t head, size_t tiles, size_t page, float* scores) const {
    const size_t width = span_.layout.key_width;
    const size_t pace = kLineBytes / tiles;
    for (; page + kPages <= end_page_; page += kPages) {
      const std::byte* keys[kPages];
      const std::byte* ahead[kPages];
      LARDER_UNROLL
      for (size_t p = 0; p < kPages; ++p) {
        keys[p] = page_at(page + p);
        ahead[p] = read_in(page + p + kLead<kHeads>);
      }
      for (size_t tile = 0, fetched = 0; tile < tiles; ++tile) {
        const float* queries = span_.queries + (head + tile * kHeads) * width;
        Floats sums[kHeads][kPages * O::kParts] = {};
        const auto add = [&](size_t i) LARDER_INLINE_LAMBDA {
          const size_t scales =
              offsets_.key_scales + i / kScaledChannels * kPageKeys * sizeof(float);
          accumulate(
              sums, [&](size_t p) LARDER_INLINE_LAMBDA { return keys[p] + i * kLineBytes; },
              [&](size_t p, size_t lane)
                  LARDER_INLINE_LAMBDA { return O::load(keys[p] + scales + lane * sizeof(float)); },
              [&](size_t h) LARDER_INLINE_LAMBDA { return queries[h * width + i]; });
        };
        size_t i = 0;
        for (; i + 2 <= width; i += 2, fetched += 2 * pace) {
          LARDER_UNROLL
          for (const std::byte* later : ahead) fetch_ahead<2 * kLineBytes>(later + fetched);
          add(i);
          add(i + 1);
        }
        if (i < width) add(i);
        store_sums(sums, span_.scale,
                   scores + tile * kHeads * kSpanKeys + page * kPageKeys % kSpanKeys, kSpanKeys);
      }
    }
    if constexpr (kPages > 1) score<kHeads, kPages / 2>(head, tiles, page, scores);
  }

  // Turns scores [first, end) into weights, and writes the largest score and the weights' sum.
  static void weigh(float* scores, size_t first, size_t end, float* summary) {
    const float largest = Rows<V>::largest(scores + first, end - first);
    const size_t aligned = first - first % reference::kLanes;
    for (size_t i = aligned; i < first; ++i) scores[i] = -__builtin_inff();
    summary[0] = largest;
    summary[1] = Rows<V>::exp_and_sum(scores + aligned, largest, end - aligned, scores + aligned);
  }

  ValuePage value_page(size_t page, size_t lead, const float* weights) const {
    const size_t first = O::max(page * kPageKeys, span_.first);
    const size_t skipped = first % kPageKeys;
    return {
        page_at(page) + offsets_.values + skipped * width_ * Format::kBytes,
        page_at(page) + offsets_.value_scales + skipped * offsets_.scales_per_value * sizeof(float),
        weights + first % kSpanKeys, O::smaller(span_.end, (page + 1) * kPageKeys) - first,
        read_in(page + end_page_ - first_page_ + lead)};
  }

  // Adds the pages' weighted values to the results, from `channel` on.
  template <size_t kHeads, size_t kLines>
  void mix(size_t tiles, const ValuePage* pages, size_t count, size_t channel,
           float* results) const {
    const size_t pace = kLines * kLineBytes / tiles;
    const size_t stride = stride_;
    for (size_t fetched = channel * kLineBytes; channel + 16 * kLines <= width_;
         channel += 16 * kLines) {
      for (size_t head = 0; head < tiles * kHeads; head += kHeads, fetched += kPageKeys * pace) {
        float* result = results + head * stride + channel;
        Floats sums[kHeads][kLines * O::kParts];
        LARDER_UNROLL
        for (size_t h = 0; h < kHeads; ++h) {
          LARDER_UNROLL
          for (size_t i = 0; i < kLines * O::kParts; ++i)
            sums[h][i] = O::load(result + h * stride + i * V::kLanes);
        }
        for (size_t p = 0; p < count; ++p) mix_page(sums, pages[p], head, channel, fetched, pace);
        store_sums(sums, 1, result, stride);
      }
    }
    if constexpr (kLines > 1) mix<kHeads, kLines / 2>(tiles, pages, count, channel, results);
  }

  // Each key fetches `pace` more bytes of the page ahead.
  template <size_t kHeads, size_t kCount>
  LARDER_INLINE void mix_page(Floats (&sums)[kHeads][kCount], const ValuePage& page, size_t head,
                              size_t channel, size_t fetched, size_t pace) const {
    constexpr size_t kLines = kCount / O::kParts;
    const std::byte* row = page.values + channel * Format::kBytes;
    const float* weights = page.weights + head * kSpanKeys;
    const auto add = [&](size_t key) LARDER_INLINE_LAMBDA {
      accumulate(
          sums, [&](size_t line) LARDER_INLINE_LAMBDA { return row + line * kLineBytes; },
          [&](size_t line, size_t) LARDER_INLINE_LAMBDA {
            const size_t index =
                key * offsets_.scales_per_value + (channel + 16 * line) / kScaledChannels;
            return O::template load<float>(page.scales + index * sizeof(float));
          },
          [&](size_t h) LARDER_INLINE_LAMBDA { return weights[h * kSpanKeys + key]; });
      row += width_ * Format::kBytes;
      asm("" : "+r"(row));  // or g++ keeps an offset for every key, and spills them
    };
    if (page.count < kPageKeys) {
      for (size_t key = 0; key < page.count; ++key) add(key);
      return;
    }
    const std::byte* ahead = page.ahead + fetched;
    LARDER_UNROLL
    for (size_t key = 0; key < kPageKeys; key += 2, ahead += 2 * pace) {
      asm("" : "+r"(ahead));  // likewise
      fetch_ahead<2 * kLines * kLineBytes>(ahead);
      add(key);
      add(key + 1);
    }
  }

  const Span& span_;
  HeadOffsets offsets_;
  size_t width_;   // of a value, padded
  size_t stride_;  // between heads' results
  size_t first_page_;
  size_t end_page_;
};

}  // namespace larder::kernels::simd
