// How the CPU divides attention, and an indexer's scores, between its threads.
#include <algorithm>

#include "kernels/reference/ops.h"
#include "services/compute/backends/cpu_backend.h"

namespace larder::compute {
namespace {

using kernels::kSpanKeys;
using ops::KvCache;

// With fewer, gathering a span would cost about as much as attending to it.
constexpr std::size_t kLeastSharingHeads = 8;

void append_to_ring(Cpu& cpu, const ops::Ring& ring, const Rows& keys, const Rows& values) {
  cpu.each_row(values.count, 8 * (keys.width + values.width),
               [&](std::size_t row) { ring.cache().append(row, keys.row(row), values.row(row)); });
  ring.save();
}

// One Attend op. A "result" here is one span's, for a group of query heads that share their keys.
// Both ways to divide the work merge the same spans in the same order, and so give the same bits.
class Attending {
 public:
  Attending(Cpu& cpu, const ops::Attend& op, const ops::Frame& frame,
            const program::AttendSpace& space, const KvCache& cache)
      : cpu_(cpu), op_(op), frame_(frame), space_(space), caches_{cache} {
    if (op.compressed) caches_[1] = {&frame.slots[*op.compressed], frame.rows};
    caches_[op.compressed ? 1 : 0].selected = frame.view<std::uint32_t>(op.selected);
    assert(is_shared() ? cache.place->heads == 1 : !op.compressed);
    starts_[0] = 0;
    for (std::size_t row = 0; row < queries_.count; ++row) {
      starts_[row + 1] = starts_[row] + caches_[0].seen(row).spans() +
                         (op.compressed ? caches_[1].seen(row).spans() : 0);
    }
  }

  void run() {
    // Where one shared head's spans are too few for the threads, it stands for several.
    while (is_shared() && starts_.back() * groups() < 2 * cpu_.threads.size() - 1 &&
           group_ % (2 * kLeastSharingHeads) == 0) {
      group_ /= 2;
    }
    const bool fits = starts_.back() * op_.heads * head_floats_ <= space_.results.size();
    fits ? split_by_span() : split_by_rows();
  }

 private:
  bool is_shared() const { return caches_[0].place->is_shared(); }
  std::size_t groups() const { return op_.heads / group_; }
  std::size_t result_floats() const { return group_ * head_floats_; }

  // The row's spans are counted from zero, through both caches.
  void attend(std::size_t row, std::size_t group, std::size_t index, float* result,
              std::size_t thread) const {
    const std::size_t own = caches_[0].seen(row).spans();
    const KvCache& cache = caches_[index < own ? 0 : 1];
    const KvCache::Seen seen = cache.seen(row);
    const std::size_t start =
        (seen.first / kSpanKeys + index - (index < own ? 0 : own)) * kSpanKeys;
    const std::size_t head = is_shared() ? 0 : group;
    kernels::Span span{.layout = layout_,
                       .pages = cache.rows[row].pages,
                       .head_offset = cache.head_offset(head),
                       .first = std::max(seen.first, start),
                       .end = std::min(seen.end, start + kSpanKeys),
                       .queries = queries_[row] + group * group_ * layout_.key_width,
                       .heads = group_,
                       .scale = op_.scale,
                       .next_end = seen.end};
    kernels::reference::add_biases(op_, frame_, row, group * group_, seen.end - span.end,
                                   space_.biases[thread], span);
    if (!is_shared() && seen.list == nullptr) return cpu_.kernels.attend(span, result);
    const ops::Gathering gathering(layout_, space_.pages.row(thread));
    for (std::size_t key = span.first; key < span.end; ++key)
      gathering.copy(cache, row, head, seen.entry(key), key - start);
    span.pages = gathering.pages();
    span.head_offset = span.next_end = 0;
    span.first -= start;
    span.end -= start;
    cpu_.kernels.attend(span, result);
  }

  void merge(float* earlier, const float* next) const {
    for (std::size_t at = 0; at < result_floats(); at += head_floats_)
      kernels::merge_span(earlier + at, next + at, layout_.value_width);
  }

  void finish(std::size_t row, std::size_t group, float* result) const {
    const std::size_t width = layout_.value_width;
    for (std::size_t head = group * group_; head < (group + 1) * group_; ++head) {
      if (op_.sinks) kernels::merge_sink(result, frame_.numbers(op_.sinks)[head], width);
      kernels::finish_spans(result, width, output_[row] + head * width);
      result += head_floats_;
    }
  }

  void split_by_span() const {
    const std::size_t spans = starts_.back();
    const Rows results{space_.results.data(), groups() * spans, result_floats()};
    cpu_.threads.run(results.count, [&](std::size_t task, std::size_t thread) {
      const std::size_t index = task % spans;
      const std::size_t row = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
      attend(row, task / spans, index - starts_[row], results[task], thread);
    });
    cpu_.threads.run(groups() * queries_.count, [&](std::size_t task, std::size_t) {
      const std::size_t group = task / queries_.count, row = task % queries_.count;
      float* merged = results[group * spans + starts_[row]];
      for (std::size_t index = starts_[row] + 1; index < starts_[row + 1]; ++index)
        merge(merged, results[group * spans + index]);
      finish(row, group, merged);
    });
  }

  void split_by_rows() const {
    const std::size_t tile_rows = is_shared() ? 1 : program::AttendSpace::kTileRows;
    const std::size_t tiles = base::divide_up(queries_.count, tile_rows);
    assert((tile_rows + 1) * result_floats() <= space_.merged.width);
    cpu_.threads.run(groups() * tiles, [&](std::size_t task, std::size_t thread) {
      const std::size_t group = task / tiles, first = task % tiles * tile_rows;
      const std::size_t end = std::min(first + tile_rows, queries_.count);
      const Rows results{space_.merged[thread], tile_rows + 1, result_floats()};
      for (std::size_t turn = 0, left = end - first; left > 0; ++turn) {
        for (std::size_t row = first; row < end; ++row) {
          const std::size_t spans = starts_[row + 1] - starts_[row];
          if (turn >= spans) continue;
          float* merged = results[row - first];
          attend(row, group, turn, turn == 0 ? merged : results[tile_rows], thread);
          if (turn > 0) merge(merged, results[tile_rows]);
          if (turn + 1 < spans) continue;
          finish(row, group, merged);
          --left;
        }
      }
    });
  }

  Cpu& cpu_;
  const ops::Attend& op_;
  const ops::Frame& frame_;
  const program::AttendSpace& space_;
  std::array<KvCache, 2> caches_;
  const Rows queries_ = frame_.view(op_.queries), output_ = frame_.view(op_.output);
  const std::span<std::size_t> starts_ = space_.first_spans.first(queries_.count + 1);
  const kernels::HeadLayout layout_ = op_.read_layout(caches_[0].place->layout.type);
  const std::size_t head_floats_ = kernels::span_result_floats(layout_.value_width);
  std::size_t group_ = op_.heads / caches_[0].place->heads;  // query heads
};

// Keys that must be gathered are gathered once for all the rows of a sequence.
void score_keys(Cpu& cpu, const ops::SelectKeys& op, const ops::Frame& frame,
                const program::SelectSpace& space, std::size_t first, std::size_t count) {
  const KvCache cache{&frame.slots[op.slot], frame.rows};
  const kernels::HeadLayout layout = op.read_layout(cache.place->layout.type);
  const Rows queries = frame.view(op.queries), weights = frame.view(op.head_weights);
  const auto scored = [&](std::size_t row) {
    return kernels::reference::needs_scores(op, cache.held(row)) ? cache.held(row) : 0;
  };
  std::size_t most = 0;
  for (std::size_t row = first; row < first + count; ++row) most = std::max(most, scored(row));
  assert(most <= space.scores.width);
  const std::size_t rows_each = cache.place->is_shared() ? count : 1, shares = count / rows_each;
  cpu.threads.run(
      base::divide_up(most, kSpanKeys) * shares, [&](std::size_t task, std::size_t thread) {
        const std::size_t start = task / shares * kSpanKeys, own = first + task % shares;
        for (std::size_t row = own, gathered = start; row < own + rows_each; ++row) {
          if (frame.rows[row].earlier_rows == 0) gathered = start;
          const std::size_t end = std::min(scored(row), start + kSpanKeys);
          if (end <= start) continue;
          float* scores = space.scores[row - first] + start;
          if (!cache.place->is_shared()) {
            cpu.kernels.rate_keys({layout, frame.rows[row].pages, cache.place->offset, start, end,
                                   queries[row], weights.width, 1},
                                  weights[row], scores);
            continue;
          }
          const ops::Gathering gathering(layout, space.pages.row(thread));
          for (; gathered < end; ++gathered)
            gathering.copy(cache, row, 0, gathered, gathered - start);
          cpu.kernels.rate_keys(
              {layout, gathering.pages(), 0, 0, end - start, queries[row], weights.width, 1},
              weights[row], scores);
        }
      });
}

}  // namespace

void run_on(Cpu& cpu, const ops::AppendKv& op, const Job& job, ops::Carver& carver) {
  const ops::Ring ring(job.frame.slots[op.slot], job.frame.rows,
                       program::ring_space(op.slot, job.limits, carver));
  append_to_ring(cpu, ring, job.frame.view(op.keys), job.frame.view(op.values));
}

void run_on(Cpu& cpu, const ops::Attend& op, const Job& job, ops::Carver& carver) {
  const ops::Frame& frame = job.frame;
  const program::AttendSpace space(op, job.limits, carver);
  if (op.values.empty())
    return Attending(cpu, op, frame, space, {&frame.slots[op.slot], frame.rows}).run();
  ops::Ring ring(frame.slots[op.slot], frame.rows, space.ring);
  append_to_ring(cpu, ring, frame.view(op.keys), frame.view(op.values));
  ring.widen(op.block_rows);
  Attending(cpu, op, frame, space, ring.cache()).run();
}

void run_on(Cpu& cpu, const ops::SelectKeys& op, const Job& job, ops::Carver& carver) {
  const program::SelectSpace space(op, job.limits, carver);
  const std::span rows = job.frame.rows;
  for (std::size_t first = 0; first < rows.size(); first += space.scores.count) {
    const std::size_t count = std::min(space.scores.count, rows.size() - first);
    score_keys(cpu, op, job.frame, space, first, count);
    const std::size_t keys = rows[first + count - 1].position / job.frame.slots[op.slot].ratio;
    cpu.each_row(count, 8 * keys + 1, [&](std::size_t i) {
      kernels::reference::select_keys(op, job.frame, first + i, space.scores[i]);
    });
  }
}

}  // namespace larder::compute
