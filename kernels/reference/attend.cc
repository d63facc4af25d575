#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/reference/reference.h"
#include "kernels/reference/scalar.h"

namespace larder::kernels::reference {
namespace {

template <typename T>
T element(const std::byte* array, std::size_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof value, sizeof value);
  return value;
}

// The keys or the values of one page.
struct Stored {
  float at(std::size_t index, std::size_t scale_index) const {
    if (type == CacheType::kF32) return element<float>(numbers, index);
    if (type == CacheType::kF16) return from_f16(element<std::uint16_t>(numbers, index));
    return element<std::int8_t>(numbers, index) * element<float>(scales, scale_index);
  }

  CacheType type;
  const std::byte* numbers;
  const std::byte* scales;
};

Stored stored(const Span& span, std::size_t key, std::size_t numbers, std::size_t scales) {
  const std::byte* page = span.pages[key / kPageKeys] + span.head_offset;
  return {span.layout.type, page + numbers, page + scales};
}

// A score runs through its channels in order.
std::array<float, kSpanKeys> score(const Span& span, const float* query) {
  const std::size_t scales = head_offsets(span.layout).key_scales;
  std::array<float, kSpanKeys> scores{};
  for (std::size_t key = span.first; key < span.end; ++key) {
    const Stored keys = stored(span, key, 0, scales);
    const std::size_t index = key % kPageKeys;
    float dot = 0;
    for (std::size_t i = 0; i < span.layout.key_width; ++i) {
      const float channel = keys.at(i * kPageKeys + index, i / kScaledChannels * kPageKeys + index);
      dot = std::fma(query[i], channel, dot);
    }
    scores[key % kSpanKeys] = dot * span.scale;
  }
  return scores;
}

// Each channel of the result runs through its keys in order.
void attend_head(const Span& span, std::size_t head, float* result) {
  const std::size_t width = padded_width(span.layout.value_width);
  const HeadOffsets offsets = head_offsets(span.layout);
  std::array<float, kSpanKeys> scores = score(span, span.queries + head * span.layout.key_width);
  for (std::size_t back = 0; back < span.biased; ++back)
    scores[(span.end - 1 - back) % kSpanKeys] += span.biases[head * kSpanKeys + back];
  const float largest =
      reference_kernels().largest(&scores[span.first % kSpanKeys], span.end - span.first);
  Lanes sums{};
  std::fill_n(result, width, 0.0F);
  for (std::size_t key = span.first; key < span.end; ++key) {
    const float weight = exp(scores[key % kSpanKeys] - largest);
    sums[key % kLanes] += weight;
    const Stored values = stored(span, key, offsets.values, offsets.value_scales);
    const std::size_t index = key % kPageKeys;
    for (std::size_t i = 0; i < span.layout.value_width; ++i) {
      const float channel =
          values.at(index * width + i, index * offsets.scales_per_value + i / kScaledChannels);
      result[i] = std::fma(weight, channel, result[i]);
    }
  }
  result[width] = largest;
  result[width + 1] = sum_lanes(sums);
}

}  // namespace

void attend(const Span& span, float* results) {
  for (std::size_t head = 0; head < span.heads; ++head) {
    attend_head(span, head, results + head * span_result_floats(span.layout.value_width));
  }
}

void rate_keys(const Span& span, const float* weights, float* ratings) {
  std::fill_n(ratings, span.end - span.first, 0.0F);
  for (std::size_t head = 0; head < span.heads; ++head) {
    const auto scores = score(span, span.queries + head * span.layout.key_width);
    for (std::size_t i = 0; i < span.end - span.first; ++i) {
      const float found = scores[span.first % kSpanKeys + i];
      ratings[i] = std::fma(found < 0 ? 0 : found, weights[head], ratings[i]);
    }
  }
}

}  // namespace larder::kernels::reference
