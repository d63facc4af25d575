// How the CPU divides attention, and an indexer's scores, between its threads.
#include <algorithm>

#include "kernels/reference/ops.h"
#include "services/compute/backends/cpu_backend.h"
#include "services/compute/backends/top_scores.h"

namespace larder::compute {
namespace {

using kernels::kSpanKeys;
using ops::KvCache;

// With fewer, gathering a span would cost about as much as attending to it.
constexpr std::size_t kLeastSharingHeads = 8;
// With fewer, loading the cache costs more than the arithmetic. Only idle threads make up for that.
constexpr std::size_t kLeastEfficientHeads = 4;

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
            const program::AttendSpace& space, const KvCache& cache, const AroundAttention& around)
      : cpu_(cpu), op_(op), frame_(frame), space_(space), around_(around), caches_{cache} {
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
    if (are_rows_alike()) return split_by_alike_rows();
    while (gains_by_smaller_groups()) group_ /= 2;
    const bool fits = starts_.back() * op_.heads * head_floats_ <= space_.results.size() &&
                      groups() * queries_.count <= Cpu::kTallies;
    fits ? split_by_span() : split_by_rows();
  }

 private:
  // Where the spans are too few for the threads, a KV head stands for several.
  bool gains_by_smaller_groups() const {
    const std::size_t tasks = starts_.back() * groups(), threads = cpu_.threads.size();
    if (threads == 1 || group_ % 2 != 0 || !can_finish_alone(group_ / 2)) return false;
    if (is_shared() || !op_.selected.empty())
      return tasks < 2 * threads - 1 && group_ % (2 * kLeastSharingHeads) == 0;
    return tasks < (group_ / 2 >= kLeastEfficientHeads ? 4 * threads : threads);
  }

  // Whether each sequence's rows see the same keys, as in a tower or an encoder.
  bool are_rows_alike() const {
    if (op_.span_rows == 0 || op_.compressed || op_.bias.extent > 0 || is_shared() ||
        !op_.selected.empty())
      return false;
    const KvCache& cache = caches_[0];
    std::size_t sequences = 1;
    for (std::size_t row = 1; row < queries_.count; ++row) {
      const KvCache::Seen own = cache.seen(row), before = cache.seen(row - 1);
      if (cache.rows[row].earlier_rows == 0) {
        ++sequences;
      } else if (own.first != before.first || own.end != before.end) {
        return false;
      }
    }
    return sequences < queries_.count;
  }

  bool can_finish_alone(std::size_t heads) const {
    return around_.outputs == nullptr || heads * layout_.value_width % kPreparedBlock == 0;
  }

  bool is_shared() const { return caches_[0].place->is_shared(); }
  std::size_t kv_head(std::size_t group) const {
    return group / (groups() / caches_[0].place->heads);
  }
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
    const std::size_t head = kv_head(group);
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

  void merge(float* earlier, const float* next, std::size_t heads) const {
    for (std::size_t at = 0; at < heads * head_floats_; at += head_floats_)
      kernels::merge_span(earlier + at, next + at, layout_.value_width);
  }

  void finish(std::size_t row, std::size_t first_head, std::size_t heads, float* result) const {
    const std::size_t width = layout_.value_width, end = first_head + heads;
    for (std::size_t head = first_head; head < end; ++head) {
      kernels::reference::add_sink(op_, frame_, row, head, result);
      kernels::finish_spans(result, width, output_[row] + head * width);
      result += head_floats_;
    }
    if (around_.outputs != nullptr) around_.outputs->prepare(row, first_head * width, end * width);
  }

  void await_inputs(std::size_t group) const {
    if (!around_.kv_heads.empty()) cpu_.threads.await(around_.kv_heads[kv_head(group)]);
  }

  void run_job(Phase attending, const Phase& merging = {}) const {
    attending.awaits_all = around_.kv_heads.size() == 1;
    if (around_.kv_heads.empty()) return cpu_.threads.run({attending, merging});
    cpu_.threads.run({around_.before, attending, merging});
  }

  // Merging is a phase of its own, by a few heads, since a long row has many spans and few groups.
  void split_by_span() const {
    const std::size_t spans = starts_.back(), rows = queries_.count;
    const bool merges = spans > rows;
    const Rows results{space_.results.data(), groups() * spans, result_floats()};
    const auto tally = [&](std::size_t group, std::size_t row) -> Tally& {
      return cpu_.second.tallies[group * rows + row];
    };
    const auto attend_span = [&](std::size_t task, std::size_t, std::size_t thread) {
      const std::size_t group = task / spans, index = task % spans;
      const std::size_t row = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
      await_inputs(group);
      attend(row, group, index - starts_[row], results[task], thread);
      if (!merges) return finish(row, group * group_, group_, results[task]);
      if (tally(group, row).add(1, starts_[row + 1] - starts_[row]))
        cpu_.threads.signal(tally(group, row));
    };
    std::size_t heads = 1;
    while (group_ % heads != 0 || !can_finish_alone(heads)) ++heads;
    const auto merge_heads = [&](std::size_t task, std::size_t, std::size_t) {
      const std::size_t head = task / rows * heads, row = task % rows, group = head / group_;
      const std::size_t at = head % group_ * head_floats_;
      cpu_.threads.await(tally(group, row));
      float* merged = results[group * spans + starts_[row]] + at;
      for (std::size_t index = starts_[row] + 1; index < starts_[row + 1]; ++index)
        merge(merged, results[group * spans + index] + at, heads);
      finish(row, head, heads, merged);
    };
    Phase merging({merges ? op_.heads / heads * rows : 0}, merge_heads);
    merging.awaits_all = merges && groups() * rows == 1;
    run_job(Phase({results.count}, attend_span), merging);
  }

  void split_by_rows() const {
    const std::size_t tile_rows = is_shared() ? 1 : program::AttendSpace::kTileRows;
    const std::size_t tiles = base::divide_up(queries_.count, tile_rows);
    assert((tile_rows + 1) * result_floats() <= space_.merged.width);
    const auto attend_tile = [&](std::size_t task, std::size_t, std::size_t thread) {
      // Late rows see the most keys. They go first, so that the job ends with short tasks.
      const std::size_t group = task / tiles, first = (tiles - 1 - task % tiles) * tile_rows;
      const std::size_t end = std::min(first + tile_rows, queries_.count);
      const Rows results{space_.merged[thread], tile_rows + 1, result_floats()};
      await_inputs(group);
      for (std::size_t turn = 0, left = end - first; left > 0; ++turn) {
        for (std::size_t row = first; row < end; ++row) {
          const std::size_t spans = starts_[row + 1] - starts_[row];
          if (turn >= spans) continue;
          float* merged = results[row - first];
          attend(row, group, turn, turn == 0 ? merged : results[tile_rows], thread);
          if (turn > 0) merge(merged, results[tile_rows], group_);
          if (turn + 1 < spans) continue;
          finish(row, group * group_, group_, merged);
          --left;
        }
      }
    };
    run_job(Phase({groups() * tiles}, attend_tile));
  }

  // Several rows' heads go as one group, and so share each load of the cache. The spans' starts
  // give way to the tiles' first rows.
  void split_by_alike_rows() const {
    constexpr std::size_t kRows = program::AttendSpace::kAlikeRows;
    const KvCache& cache = caches_[0];
    const std::size_t width = group_ * layout_.key_width;
    std::size_t tiles = 0;
    for (std::size_t row = 1; row <= queries_.count; ++row) {
      if (row == queries_.count || cache.rows[row].earlier_rows == 0 ||
          row == starts_[tiles] + kRows)
        starts_[++tiles] = row;
    }
    const auto attend_tile = [&](std::size_t task, std::size_t, std::size_t thread) {
      const std::size_t group = task / tiles, first = starts_[task % tiles];
      const std::size_t count = starts_[task % tiles + 1] - first;
      const KvCache::Seen seen = cache.seen(first);
      float *merged = space_.alike[thread], *next = merged + kRows * result_floats();
      float* queries = next + kRows * result_floats();
      await_inputs(group);
      for (std::size_t i = 0; i < count; ++i)
        std::copy_n(queries_[first + i] + group * width, width, queries + i * width);
      for (std::size_t start = seen.first, end = 0; start < seen.end; start = end) {
        end = std::min(seen.end, (start / kSpanKeys + 1) * kSpanKeys);
        cpu_.kernels.attend({layout_, cache.rows[first].pages, cache.head_offset(group), start, end,
                             queries, count * group_, op_.scale, seen.end},
                            start == seen.first ? merged : next);
        if (start > seen.first) merge(merged, next, count * group_);
      }
      for (std::size_t i = 0; i < count; ++i)
        finish(first + i, group * group_, group_, merged + i * result_floats());
    };
    run_job(Phase({groups() * tiles}, attend_tile));
  }

  Cpu& cpu_;
  const ops::Attend& op_;
  const ops::Frame& frame_;
  const program::AttendSpace& space_;
  const AroundAttention& around_;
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

void run_on(Cpu& cpu, const ops::Attend& op, const Job& job, ops::Carver& carver,
            const AroundAttention& around) {
  const ops::Frame& frame = job.frame;
  const program::AttendSpace space(op, job.limits, carver);
  if (op.values.empty()) {
    const KvCache cache{&frame.slots[op.slot], frame.rows, {}, op.span_rows > 0};
    return Attending(cpu, op, frame, space, cache, around).run();
  }
  assert(around.kv_heads.empty());
  ops::Ring ring(frame.slots[op.slot], frame.rows, space.ring);
  append_to_ring(cpu, ring, frame.view(op.keys), frame.view(op.values));
  ring.widen(op.block_rows);
  Attending(cpu, op, frame, space, ring.cache(), around).run();
}

void run_on(Cpu& cpu, const ops::SelectKeys& op, const Job& job, ops::Carver& carver) {
  const program::SelectSpace space(op, job.limits, carver);
  const std::span rows = job.frame.rows;
  for (std::size_t first = 0; first < rows.size(); first += space.scores.count) {
    const std::size_t count = std::min(space.scores.count, rows.size() - first);
    score_keys(cpu, op, job.frame, space, first, count);
    const std::size_t keys = rows[first + count - 1].position / job.frame.slots[op.slot].ratio;
    if (2 * count <= cpu.threads.size()) {
      const auto divided = [&cpu](std::span<const float> scores, std::span<std::uint32_t> chosen) {
        select_highest(cpu.threads, scores, chosen);
      };
      for (std::size_t i = 0; i < count; ++i)
        kernels::reference::select_keys(op, job.frame, first + i, space.scores[i], divided);
      continue;
    }
    cpu.each_row(count, 8 * keys + 1, [&](std::size_t i) {
      kernels::reference::select_keys(op, job.frame, first + i, space.scores[i]);
    });
  }
}

}  // namespace larder::compute
