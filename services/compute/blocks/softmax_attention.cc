#include "services/compute/blocks/softmax_attention.h"

#include <algorithm>

#include "shared/base/units.h"

namespace larder::compute {
namespace {

using kernels::kSpanKeys;

// With fewer, gathering a span would cost about as much as attending to it.
constexpr std::size_t kLeastSharingHeads = 8;

// The keys of one source that a row sees. Where they are chosen, these count places in the list.
struct Seen {
  Seen(const KeySource& source, std::size_t row)
      : end(source.choices.lists != nullptr ? *source.choices.of(row) : source.held(row)),
        first(source.place->window > 0 ? end - std::min<std::size_t>(end, source.place->window)
                                       : 0),
        list(end < source.held(row) ? source.choices.of(row) + 1 : nullptr) {}

  std::size_t spans() const { return base::divide_up(end, kSpanKeys) - first / kSpanKeys; }

  std::size_t end;
  std::size_t first;
  const std::uint32_t* list;
};

}  // namespace

// A "result" here is one span's, for the query heads of one KV head.
struct SoftmaxAttention::Job {
  std::size_t spans(std::size_t row) const {
    return Seen(task.keys, row).spans() + (task.more_keys ? Seen(*task.more_keys, row).spans() : 0);
  }

  // The row's spans are counted from zero, through both sources.
  void attend(std::size_t row, std::size_t kv_head, std::size_t index, float* result,
              std::size_t thread) const {
    const std::size_t own = Seen(task.keys, row).spans();
    const KeySource& source = index < own ? task.keys : *task.more_keys;
    const Seen seen(source, row);
    const std::size_t start =
        (seen.first / kSpanKeys + index - (index < own ? 0 : own)) * kSpanKeys;
    const std::size_t head = source.place->is_shared() ? 0 : kv_head;
    kernels::Span span{.layout = task.layout,
                       .pages = source.rows[row].pages,
                       .head_offset = source.head_offset(head),
                       .first = std::max(seen.first, start),
                       .end = std::min(seen.end, start + kSpanKeys),
                       .queries = queries[row] + kv_head * group * task.layout.key_width,
                       .heads = group,
                       .scale = task.scale,
                       .next_end = seen.end};
    if (task.bias != nullptr) add_biases(row, kv_head, seen.end - span.end, thread, span);
    if (!source.place->is_shared() && seen.list == nullptr) return kernels.attend(span, result);

    const Gathering gathering(task.layout, owner.thread_pages_[thread].data());
    for (std::size_t key = span.first; key < span.end; ++key)
      gathering.copy(source, row, head, seen.list != nullptr ? seen.list[key] : key, key - start);
    kernels.attend({span.layout, gathering.pages(), 0, span.first - start, span.end - start,
                    span.queries, span.heads, span.scale},
                   result);
  }

  // `distance` is that of the span's last key.
  void add_biases(std::size_t row, std::size_t kv_head, std::size_t distance, std::size_t thread,
                  kernels::Span& span) const {
    const std::size_t curves = task.bias->curves, extent = task.bias->extent;
    if (distance >= extent) return;
    float* biases = owner.thread_biases_[thread].data();
    span.biases = biases;
    span.biased = std::min(span.end - span.first, extent - distance);
    const float* table = owner.workspace_.vector(task.bias->table) + distance;
    for (std::size_t head = kv_head * group; head < (kv_head + 1) * group;
         ++head, biases += kSpanKeys) {
      std::fill_n(biases, span.biased, 0.0F);
      for (std::size_t i = 0; i < curves; ++i)
        kernels.add_scaled(biases, table + i * extent, task.bias_mixtures[row][head * curves + i],
                           span.biased);
    }
  }

  void merge(float* earlier, const float* next) const {
    for (std::size_t at = 0; at < result_floats(); at += head_floats) {
      kernels::merge_span(earlier + at, next + at, task.layout.value_width);
    }
  }

  void finish(std::size_t row, std::size_t kv_head, float* result) const {
    const std::size_t width = task.layout.value_width;
    for (std::size_t head = kv_head * group; head < (kv_head + 1) * group;
         ++head, result += head_floats) {
      if (task.sinks != nullptr) kernels::merge_sink(result, task.sinks[head], width);
      kernels::finish_spans(result, width, output[row] + head * width);
    }
  }

  std::size_t kv_heads() const { return task.heads / group; }
  std::size_t result_floats() const { return group * head_floats; }

  SoftmaxAttention& owner;
  const Attending& task;
  Rows queries;
  Rows output;
  const kernels::Kernels& kernels = owner.workspace_.cpu.kernels;
  std::size_t group = task.heads / task.keys.place->heads;  // query heads for each KV head
  std::size_t head_floats = kernels::span_result_floats(task.layout.value_width);
};

SoftmaxAttention::SoftmaxAttention(Workspace& workspace, std::span<Buffer<std::byte>> thread_pages)
    : workspace_(workspace), thread_pages_(thread_pages) {
  for (std::size_t thread = 0; thread < workspace.cpu.threads.size(); ++thread) {
    thread_results_.emplace_back(workspace.plan.thread_results);
    thread_biases_.emplace_back(workspace.plan.thread_biases);
  }
  first_results_.reserve(workspace.plan.rows + 1);
}

// Both ways merge the same spans in the same order, and so give the same bits.
void SoftmaxAttention::run(const Attending& attending, const Rows& queries, const Rows& output) {
  const Stopwatch stopwatch(workspace_.times.attention_ns);
  Job job{*this, attending, queries, output};
  first_results_.assign(1, 0);
  for (std::size_t row = 0; row < queries.count; ++row)
    first_results_.push_back(first_results_.back() + job.spans(row));
  // Where one head's spans are too few for the threads, it stands for several.
  while (attending.keys.place->is_shared() &&
         first_results_.back() * job.kv_heads() < 2 * workspace_.cpu.threads.size() - 1 &&
         job.group % (2 * kLeastSharingHeads) == 0) {
    job.group /= 2;
  }
  if (first_results_.back() * attending.heads * job.head_floats <= workspace_.span_results.size()) {
    split_by_span(job);
  } else {
    split_by_rows(job);
  }
}

void SoftmaxAttention::split_by_span(const Job& job) {
  const std::size_t kv_heads = job.kv_heads();
  const std::size_t spans = first_results_.back();
  const Rows results{workspace_.span_results.data(), kv_heads * spans, job.result_floats()};
  workspace_.cpu.threads.run(results.count, [&](std::size_t task, std::size_t thread) {
    const std::size_t index = task % spans;
    const std::size_t row =
        std::ranges::upper_bound(first_results_, index) - first_results_.begin() - 1;
    job.attend(row, task / spans, index - first_results_[row], results[task], thread);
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
  const std::size_t tile_rows =
      job.task.keys.place->is_shared() ? 1 : store::ScratchPlan::kTileRows;
  const std::size_t tiles = base::divide_up(job.queries.count, tile_rows);
  workspace_.cpu.threads.run(job.kv_heads() * tiles, [&](std::size_t task, std::size_t thread) {
    const std::size_t kv_head = task / tiles;
    const std::size_t first = task % tiles * tile_rows;
    const std::size_t end = std::min(first + tile_rows, job.queries.count);
    const Rows results{thread_results_[thread].data(), tile_rows + 1, job.result_floats()};
    for (std::size_t turn = 0, left = end - first; left > 0; ++turn) {
      for (std::size_t row = first; row < end; ++row) {
        const std::size_t spans = first_results_[row + 1] - first_results_[row];
        if (turn >= spans) continue;
        float* merged = results[row - first];
        job.attend(row, kv_head, turn, turn == 0 ? merged : results[tile_rows], thread);
        if (turn > 0) job.merge(merged, results[tile_rows]);
        if (turn + 1 < spans) continue;
        job.finish(row, kv_head, merged);
        --left;
      }
    }
  });
}

}  // namespace larder::compute
