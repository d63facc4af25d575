#include "services/compute/blocks/key_chooser.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/norm.h"

namespace larder::compute {
namespace {

using kernels::kSpanKeys;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// In the order of the floats, and with a place for every NaN.
std::uint32_t rank_of(float rating) {
  const auto bits = std::bit_cast<std::uint32_t>(rating + 0.0F);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

}  // namespace

// The lowest rank that is kept is found a byte at a time, in linear time and with no copy.
void choose_highest(std::span<const float> ratings, std::span<std::uint32_t> chosen) {
  std::uint64_t least = 0;
  std::size_t ties = chosen.size();
  for (int shift = 24; shift >= 0; shift -= 8) {
    std::array<std::uint32_t, 256> counts{};
    for (const float rating : ratings) {
      const std::uint32_t upper = rank_of(rating) >> shift;
      counts[upper & 255] += upper >> 8 == least ? 1 : 0;
    }
    std::size_t byte = 255;
    for (; counts[byte] < ties; --byte) ties -= counts[byte];
    least = least << 8 | byte;
  }
  auto next = chosen.begin();
  for (std::uint32_t i = 0; i < ratings.size(); ++i) {
    const bool tied = rank_of(ratings[i]) == least && ties > 0;
    ties -= tied ? 1 : 0;
    if (tied || rank_of(ratings[i]) > least) *next++ = i;
  }
}

struct KeyChooser::Job {
  std::size_t blocks(std::size_t row) const {
    return base::divide_up(keys.held(row), indexer.candidates->block_keys);
  }
  bool has_shortlist(std::size_t row) const {
    return indexer.candidates && blocks(row) > indexer.candidates->blocks;
  }
  bool needs_ratings(std::size_t row) const {
    return keys.held(row) > indexer.top_k || has_shortlist(row);
  }

  const Step& step;
  const families::Indexer& indexer;
  KeySource keys;
  Rows weights, queries, ratings;
};

KeyChooser::KeyChooser(Workspace& workspace, const Rotations& rotations,
                       std::span<Buffer<std::byte>> thread_pages)
    : workspace_(workspace),
      rotations_(rotations),
      thread_pages_(thread_pages),
      stride_(1 + workspace.plan.most_keys + workspace.plan.most_blocks),
      queries_(workspace.plan.index_queries),
      ratings_(workspace.plan.ratings),
      in_chunk_(stride_ * workspace.plan.rows),
      in_decode_(stride_ * workspace.store.grant().decode_rows()) {}

Choices KeyChooser::choices(const Step& step, std::size_t first) {
  return {list_of(step, first), stride_};
}

// The model also scales all ratings by a constant, which changes no choice.
void KeyChooser::weigh_heads(const families::Indexer& indexer) {
  if (indexer.head_weights) return project(workspace_, {{*indexer.head_weights, queries_.data()}});
  std::fill_n(queries_.data(), workspace_.inputs.count() * indexer.heads, 1.0F);
}

// Keys that must be gathered are gathered once for all the rows of a sequence.
void KeyChooser::rate(const Job& job, std::size_t first, std::size_t count) {
  const store::SlotPlace& place = *job.keys.place;
  const kernels::HeadLayout layout{place.layout.type, job.indexer.width, 0};
  std::size_t most = 0;
  for (std::size_t row = first; row < first + count; ++row)
    most = std::max(most, job.needs_ratings(row) ? job.keys.held(row) : 0);
  const std::size_t rows_each = place.is_shared() ? count : 1, shares = count / rows_each;
  workspace_.cpu.threads.run(base::divide_up(most, kSpanKeys) * shares, [&](std::size_t task,
                                                                            std::size_t thread) {
    const std::size_t start = task / shares * kSpanKeys, own = first + task % shares;
    for (std::size_t row = own, gathered = start; row < own + rows_each; ++row) {
      if (job.step.rows[row].earlier_rows == 0) gathered = start;
      const std::size_t end = std::min(job.keys.held(row), start + kSpanKeys);
      if (!job.needs_ratings(row) || end <= start) continue;
      kernels::Span span{layout, job.step.rows[row].pages, place.offset,      start,
                         end,    job.queries[row],         job.indexer.heads, 1};
      const Gathering gathering(layout, thread_pages_[thread].data());
      if (place.is_shared()) {
        for (; gathered < end; ++gathered)
          gathering.copy(job.keys, row, 0, gathered, gathered - start);
        span = {layout, gathering.pages(), 0, 0, end - start, span.queries, span.heads, 1};
      }
      workspace_.cpu.kernels.rate_keys(span, job.weights[row], job.ratings[row - first] + start);
    }
  });
}

// There is room for the blocks' ratings after the keys'.
void KeyChooser::keep_to_shortlist(const Job& job, std::size_t row, std::span<float> ratings) {
  const families::CandidateBlocks& shortlist = *job.indexer.candidates;
  const std::span listed(list_of(job.step, row) + 1 + workspace_.plan.most_keys, shortlist.blocks);
  const std::span blocks(ratings.data() + ratings.size(), job.blocks(row));
  const auto keys_of = [&](std::size_t block) {
    const std::span<float> rest = ratings.subspan(block * shortlist.block_keys);
    return rest.first(std::min<std::size_t>(rest.size(), shortlist.block_keys));
  };
  if (shortlist.is_made_here) {
    for (std::size_t block = 0; block < blocks.size(); ++block)
      blocks[block] = std::ranges::max(keys_of(block));
    blocks.back() = kInfinity;
    return choose_highest(blocks, listed);
  }
  for (std::size_t block = 0, next = 0; block < blocks.size(); ++block) {
    if (next < listed.size() && listed[next] == block) {
      ++next;
    } else {
      std::ranges::fill(keys_of(block), -kInfinity);
    }
  }
}

void KeyChooser::pick(const Job& job, std::size_t row, std::span<float> ratings) {
  const std::size_t chosen = std::min<std::size_t>(job.indexer.top_k, ratings.size());
  const std::size_t each = job.indexer.chooses_tokens ? job.keys.place->ratio : 1;
  const std::size_t open = (job.step.rows[row].position + 1) % each;
  if (job.has_shortlist(row)) keep_to_shortlist(job, row, ratings);
  std::uint32_t* list = list_of(job.step, row);
  *list++ = chosen * each + open;
  if (chosen == ratings.size()) return;
  choose_highest(ratings, {list, chosen});
  for (std::size_t i = chosen * each; i-- > 0;) list[i] = list[i / each] * each + i % each;
  std::iota(list + chosen * each, list + chosen * each + open, ratings.size() * each);
}

void KeyChooser::choose(const Step& step, const families::Indexer& indexer) {
  const Rows weights{queries_.data(), step.rows.size(), indexer.heads};
  const Rows queries{weights[weights.count], weights.count, weights.width * indexer.width};
  const Job job{step,
                indexer,
                {&workspace_.slots[indexer.slot], step.rows},
                weights,
                queries,
                {ratings_.data(), store::ScratchPlan::kRatedRows,
                 workspace_.plan.ratings / store::ScratchPlan::kRatedRows}};
  project(workspace_, {{indexer.query, queries.data}});
  const Stopwatch stopwatch(workspace_.times.attention_ns);
  workspace_.cpu.each_row(queries.count, queries.width, [&](std::size_t row) {
    if (!job.needs_ratings(row)) return;
    if (indexer.query_norm)
      normalise(workspace_, *indexer.query_norm, queries[row], queries.width, queries[row]);
    rotations_.rotate(row, queries[row], indexer.heads, indexer.width,
                      indexer.keys ? indexer.keys->pairing : std::nullopt);
    kernels::round_values(indexer.rounding, {queries[row], queries.width});
  });
  for (std::size_t first = 0; first < queries.count; first += job.ratings.count) {
    const std::size_t count = std::min(job.ratings.count, queries.count - first);
    rate(job, first, count);
    workspace_.cpu.each_row(count, 8 * job.keys.held(first + count - 1) + 1, [&](std::size_t i) {
      pick(job, first + i, {job.ratings[i], job.keys.held(first + i)});
    });
  }
}

}  // namespace larder::compute
