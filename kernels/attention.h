// Attention over a paged cache. Keys are taken in spans of 256 absolute positions, and the spans'
// results are merged in ascending order, so no result depends on how the work was divided.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/kv_layout.h"

namespace larder::kernels {

// In bytes from the keys.
struct HeadOffsets {
  std::size_t values = 0;
  std::size_t key_scales = 0;
  std::size_t value_scales = 0;
  std::size_t end = 0;
  std::size_t scales_per_value = 0;
};

std::size_t padded_width(std::size_t width);
HeadOffsets head_offsets(const HeadLayout& layout);
std::size_t page_bytes(const HeadLayout& layout);

// Writes the key and the value of position `index` in a page.
void store_position(const HeadLayout& layout, const float* key, const float* value,
                    std::size_t index, std::byte* head_page);

// Copies position `from` of a page in the `stored` layout to position `to` of one in `layout`. The
// two are equal, or else `stored` has no key, and its value is both: all of it the key, and its
// first channels the value.
void copy_position(const HeadLayout& stored, const std::byte* stored_page, std::size_t from,
                   const HeadLayout& layout, std::byte* head_page, std::size_t to);

// Keys [first, end) of one KV head, all within one span, for the query heads that share it.
struct Span {
  HeadLayout layout;
  const std::byte* const* pages = nullptr;  // the sequence's, from position 0
  std::size_t head_offset = 0;              // within each page
  std::size_t first = 0;
  std::size_t end = 0;
  const float* queries = nullptr;  // [heads][key_width]
  std::size_t heads = 0;
  float scale = 0;
  std::size_t next_end = 0;  // of the span that is likely to follow, whose keys are fetched ahead
  // Added to the scores of the last `biased` keys: [heads][kSpanKeys], from the last key backwards.
  const float* biases = nullptr;
  std::size_t biased = 0;
};

// One query head's result for a span: the weighted sum of values, padded; then the largest score,
// and the sum of the weights, which are exp(score - largest).
std::size_t span_result_floats(std::size_t value_width);

// Folds the next span's result into that of the spans before it.
void merge_span(float* earlier, const float* next, std::size_t value_width);

// Counts one more score, whose value is zero.
void merge_sink(float* result, float score, std::size_t value_width);

// Divides by the sum of the weights.
void finish_spans(const float* result, std::size_t value_width, float* output);

}  // namespace larder::kernels
