#include "kernels/attention.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "kernels/reference/reference.h"
#include "kernels/reference/scalar.h"

namespace larder::kernels {
namespace {

std::size_t number_bytes(CacheType type) {
  return type == CacheType::kF32 ? 4 : type == CacheType::kF16 ? 2 : 1;
}

std::size_t scale_count(CacheType type, std::size_t width) {
  return type == CacheType::kQ8_0 ? (width + kScaledChannels - 1) / kScaledChannels : 0;
}

// Both its numbers and their scales lie `stride` apart.
void store_vector(CacheType type, const float* vector, std::size_t width, std::size_t stride,
                  std::byte* numbers, std::byte* scales) {
  const auto put = [stride](std::byte* to, std::size_t index, auto number) {
    std::memcpy(to + index * stride * sizeof number, &number, sizeof number);
  };
  for (std::size_t i = 0; type == CacheType::kF32 && i < width; ++i) put(numbers, i, vector[i]);
  for (std::size_t i = 0; type == CacheType::kF16 && i < width; ++i) {
    put(numbers, i, reference::to_f16(vector[i]));
  }
  for (std::size_t first = 0; type == CacheType::kQ8_0 && first < width; first += kScaledChannels) {
    const std::size_t count = std::min(kScaledChannels, width - first);
    std::int8_t quants[kScaledChannels];
    put(scales, first / kScaledChannels, reference::quantize_bytes(vector + first, count, quants));
    for (std::size_t i = 0; i < count; ++i) put(numbers, first + i, quants[i]);
  }
}

// Into one position of a page's keys.
template <std::size_t kBytes>
void scatter(const std::byte* from, std::size_t stride, std::size_t count, std::byte* to) {
  for (std::size_t i = 0; i < count; ++i)
    std::memcpy(to + i * kPageKeys * kBytes, from + i * stride * kBytes, kBytes);
}

}  // namespace

std::size_t padded_width(std::size_t width) { return (width + 15) / 16 * 16; }

HeadOffsets head_offsets(const HeadLayout& layout) {
  const std::size_t channel_bytes = layout.positions * number_bytes(layout.type);
  const std::size_t scale_bytes = layout.positions * sizeof(float);
  HeadOffsets offsets{.values = layout.key_width * channel_bytes,
                      .scales_per_value = scale_count(layout.type, layout.value_width)};
  offsets.key_scales = offsets.values + padded_width(layout.value_width) * channel_bytes;
  offsets.value_scales =
      offsets.key_scales + scale_count(layout.type, layout.key_width) * scale_bytes;
  offsets.end = offsets.value_scales + offsets.scales_per_value * scale_bytes;
  return offsets;
}

std::size_t page_bytes(const HeadLayout& layout) { return head_offsets(layout).end; }

void store_position(const HeadLayout& layout, const float* key, const float* value,
                    std::size_t index, std::byte* head_page) {
  assert(index < layout.positions);
  const HeadOffsets offsets = head_offsets(layout);
  const std::size_t bytes = number_bytes(layout.type);
  store_vector(layout.type, key, layout.key_width, kPageKeys, head_page + index * bytes,
               head_page + offsets.key_scales + index * sizeof(float));
  store_vector(layout.type, value, layout.value_width, 1,
               head_page + offsets.values + index * padded_width(layout.value_width) * bytes,
               head_page + offsets.value_scales + index * offsets.scales_per_value * sizeof(float));
}

void copy_position(const HeadLayout& stored, const std::byte* stored_page, std::size_t from,
                   const HeadLayout& layout, std::byte* head_page, std::size_t to) {
  assert(stored.type == layout.type && from < stored.positions && to < layout.positions);
  const HeadOffsets source = head_offsets(stored);
  const HeadOffsets target = head_offsets(layout);
  const std::size_t bytes = number_bytes(layout.type);
  const std::byte* value =
      stored_page + source.values + from * padded_width(stored.value_width) * bytes;
  const std::byte* scales =
      stored_page + source.value_scales + from * source.scales_per_value * sizeof(float);
  const bool shared = stored.key_width == 0;
  const std::size_t stride = shared ? 1 : kPageKeys;
  (bytes == 4   ? scatter<4>
   : bytes == 2 ? scatter<2>
                : scatter<1>)(shared ? value : stored_page + from * bytes, stride, layout.key_width,
                              head_page + to * bytes);
  scatter<sizeof(float)>(shared ? scales : stored_page + source.key_scales + from * sizeof(float),
                         stride, scale_count(layout.type, layout.key_width),
                         head_page + target.key_scales + to * sizeof(float));
  std::memcpy(head_page + target.values + to * padded_width(layout.value_width) * bytes, value,
              layout.value_width * bytes);
  std::memcpy(head_page + target.value_scales + to * target.scales_per_value * sizeof(float),
              scales, target.scales_per_value * sizeof(float));
}

std::size_t span_result_floats(std::size_t value_width) { return padded_width(value_width) + 2; }

void merge_span(float* earlier, const float* next, std::size_t value_width) {
  const std::size_t largest = padded_width(value_width);
  const std::size_t sum = largest + 1;
  const float top = std::max(earlier[largest], next[largest]);
  // One of the two differences is zero, whose exp() is exactly one.
  const auto weight = [](float difference) {
    return difference == 0 ? 1 : reference::exp(difference);
  };
  const float keep = weight(earlier[largest] - top);
  const float add = weight(next[largest] - top);
  for (std::size_t i = 0; i < value_width; ++i) earlier[i] = earlier[i] * keep + next[i] * add;
  earlier[largest] = top;
  earlier[sum] = earlier[sum] * keep + next[sum] * add;
}

void merge_sink(float* result, float score, std::size_t value_width) {
  const std::size_t largest = padded_width(value_width);
  result[largest + 1] += reference::exp(score - result[largest]);
}

void finish_spans(const float* result, std::size_t value_width, float* output) {
  const float reciprocal = 1 / result[padded_width(value_width) + 1];
  for (std::size_t i = 0; i < value_width; ++i) output[i] = result[i] * reciprocal;
}

}  // namespace larder::kernels
