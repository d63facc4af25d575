#include "services/compute/blocks/softmax_attention.h"

#include <algorithm>
#include <array>

#include "shared/base/units.h"

namespace larder::compute {
namespace {

using kernels::kPageKeys;
using kernels::kSpanKeys;

// With fewer, expanding a span would cost about as much as attending to it.
constexpr std::size_t kLeastSharingHeads = 8;

}  // namespace

// A "result" here is one span's, for the query heads of one KV head. Where keys are chosen, spans
// divide the list of them.
struct SoftmaxAttention::Job {
  std::size_t end_key(std::size_t row) const {
    return std::min<std::size_t>(rows[row].position + 1, cache.most_keys);
  }
  std::size_t first_key(std::size_t row) const {
    return end_key(row) - std::min(end_key(row), cache.window);
  }
  std::size_t first_span(std::size_t row) const { return first_key(row) / kSpanKeys; }
  std::size_t end_span(std::size_t row) const { return base::divide_up(end_key(row), kSpanKeys); }

  void attend(std::size_t row, std::size_t kv_head, std::size_t index, float* result,
              std::size_t thread) const {
    kernels::Span span{.layout = cache.layout,
                       .pages = rows[row].pages,
                       .head_offset = cache.head_offset(kv_head),
                       .first = std::max(first_key(row), index * kSpanKeys),
                       .end = std::min(end_key(row), (index + 1) * kSpanKeys),
                       .queries = queries[row] + kv_head * cache.group * cache.layout.key_width,
                       .heads = cache.group,
                       .scale = cache.scale,
                       .next_end = end_key(row)};
    if (!cache.shared) return kernels.attend(span, result);

    std::array<std::byte*, kSpanKeys / kPageKeys> expanded{};
    for (std::size_t i = 0; i < expanded.size(); ++i)
      expanded[i] = thread_pages[thread].data() + i * kernels::page_bytes(cache.layout);
    const bool sees_all = rows[row].position < cache.most_keys;
    for (std::size_t key = span.first; key < span.end; ++key) {
      const std::size_t position = sees_all ? key : cache.chosen[row * cache.most_keys + key];
      kernels::copy_position(kernels::shared_layout(cache.layout),
                             span.pages[position / kPageKeys] + cache.offset, position % kPageKeys,
                             cache.layout, expanded[key % kSpanKeys / kPageKeys], key % kPageKeys);
    }
    kernels.attend({span.layout, expanded.data(), 0, 0, span.end - span.first, span.queries,
                    span.heads, span.scale},
                   result);
  }

  void merge(float* earlier, const float* next) const {
    for (std::size_t at = 0; at < result_floats; at += head_floats) {
      kernels::merge_span(earlier + at, next + at, cache.layout.value_width);
    }
  }

  void finish(std::size_t row, std::size_t kv_head, float* result) const {
    const std::size_t width = cache.layout.value_width;
    for (std::size_t head = kv_head * cache.group; head < (kv_head + 1) * cache.group;
         ++head, result += head_floats) {
      if (cache.sinks != nullptr) kernels::merge_sink(result, cache.sinks[head], width);
      kernels::finish_spans(result, width, output[row] + head * width);
    }
  }

  const kernels::Kernels& kernels;
  std::span<Buffer<std::byte>> thread_pages;
  std::span<const StepRow> rows;
  const CacheView& cache;
  Rows queries;
  Rows output;
  std::size_t head_floats = kernels::span_result_floats(cache.layout.value_width);
  std::size_t result_floats = cache.group * head_floats;
};

SoftmaxAttention::SoftmaxAttention(Workspace& workspace) : workspace_(workspace) {
  for (std::size_t thread = 0; thread < workspace.cpu.threads.size(); ++thread) {
    thread_results_.emplace_back(workspace.plan.thread_results);
    thread_pages_.emplace_back(workspace.plan.thread_page_bytes);
  }
  first_results_.reserve(workspace.plan.rows + 1);
}

// Both ways merge the same spans in the same order, and so give the same bits.
void SoftmaxAttention::run(std::span<const StepRow> rows, CacheView cache, const Rows& queries,
                           const Rows& output) {
  const Stopwatch stopwatch(workspace_.times.attention_ns);
  const auto make_job = [&] {
    return Job{workspace_.cpu.kernels, thread_pages_, rows, cache, queries, output};
  };
  first_results_.assign(1, 0);
  for (std::size_t row = 0; row < queries.count; ++row) {
    first_results_.push_back(first_results_.back() + make_job().end_span(row) -
                             make_job().first_span(row));
  }
  // Where one head's spans are too few for the threads, it stands for several.
  while (cache.shared &&
         first_results_.back() * cache.kv_heads < 2 * workspace_.cpu.threads.size() - 1 &&
         cache.group % (2 * kLeastSharingHeads) == 0) {
    cache.kv_heads *= 2;
    cache.group /= 2;
  }
  const Job job = make_job();
  if (first_results_.back() * cache.kv_heads * job.result_floats <=
      workspace_.span_results.size()) {
    split_by_span(job);
  } else {
    split_by_rows(job);
  }
}

void SoftmaxAttention::split_by_span(const Job& job) {
  const std::size_t kv_heads = job.cache.kv_heads;
  const std::size_t spans = first_results_.back();
  const Rows results{workspace_.span_results.data(), kv_heads * spans, job.result_floats};
  workspace_.cpu.threads.run(results.count, [&](std::size_t task, std::size_t thread) {
    const std::size_t index = task % spans;
    const std::size_t row =
        std::ranges::upper_bound(first_results_, index) - first_results_.begin() - 1;
    job.attend(row, task / spans, job.first_span(row) + index - first_results_[row], results[task],
               thread);
  });
  workspace_.cpu.threads.run(kv_heads * job.queries.count, [&](std::size_t task, std::size_t) {
    const std::size_t kv_head = task / job.queries.count;
    const std::size_t row = task % job.queries.count;
    float* merged = results[kv_head * spans + first_results_[row]];
    for (std::size_t index = first_results_[row] + 1; index < first_results_[row + 1]; ++index) {
      job.merge(merged, results[kv_head * spans + index]);
    }
    job.finish(row, kv_head, merged);
  });
}

void SoftmaxAttention::split_by_rows(const Job& job) {
  const std::size_t tile_rows = job.cache.shared ? 1 : store::ScratchPlan::kTileRows;
  const std::size_t tiles = base::divide_up(job.queries.count, tile_rows);
  workspace_.cpu.threads.run(job.cache.kv_heads * tiles, [&](std::size_t task, std::size_t thread) {
    const std::size_t kv_head = task / tiles;
    const std::size_t first = task % tiles * tile_rows;
    const std::size_t end = std::min(first + tile_rows, job.queries.count);
    const Rows results{thread_results_[thread].data(), tile_rows + 1, job.result_floats};
    for (std::size_t turn = 0, left = end - first; left > 0; ++turn) {
      for (std::size_t row = first; row < end; ++row) {
        const std::size_t span = job.first_span(row) + turn;
        if (span >= job.end_span(row)) continue;
        float* merged = results[row - first];
        job.attend(row, kv_head, span, turn == 0 ? merged : results[tile_rows], thread);
        if (turn > 0) job.merge(merged, results[tile_rows]);
        if (span + 1 < job.end_span(row)) continue;
        job.finish(row, kv_head, merged);
        --left;
      }
    }
  });
}

}  // namespace larder::compute
