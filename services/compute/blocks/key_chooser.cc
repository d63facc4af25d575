#include "services/compute/blocks/key_chooser.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "services/compute/blocks/norm.h"
#include "shared/store/sequence_layout.h"

namespace larder::compute {
namespace {

using kernels::kPageKeys;
using kernels::kSpanKeys;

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

KeyChooser::KeyChooser(Workspace& workspace, const Rotations& rotations)
    : workspace_(workspace),
      rotations_(rotations),
      ratings_(workspace.plan.ratings),
      in_chunk_(workspace.plan.most_keys * workspace.plan.rows),
      in_decode_(workspace.plan.most_keys * workspace.store.grant().decode_rows()) {}

void KeyChooser::finish_key(const families::Indexer& indexer, float* key) const {
  const float mean = std::accumulate(key, key + indexer.width, 0.0F) / indexer.width;
  for (std::size_t i = 0; i < indexer.width; ++i) key[i] -= mean;
  normalise(workspace_, indexer.key_norm, key, indexer.width, key);
  workspace_.cpu.kernels.add_scaled(key, workspace_.vector(indexer.key_bias), 1, indexer.width);
}

// The model also scales all ratings by a constant, which changes no choice.
void KeyChooser::run(const Step& step, const families::Indexer& indexer, std::size_t offset,
                     const Inputs& inputs) {
  const Stopwatch stopwatch(workspace_.times.attention_ns);
  Cpu& cpu = workspace_.cpu;
  const kernels::HeadLayout layout = store::head_layout(indexer, workspace_.store.grant().kv_type);
  cpu.each_row(step.rows.size(), inputs.queries.width, [&](std::size_t row) {
    const StepRow& token = step.rows[row];
    finish_key(indexer, inputs.keys[row]);
    rotations_.rotate(row, inputs.keys[row], 1, indexer.width);
    rotations_.rotate(row, inputs.queries[row], indexer.heads, indexer.width);
    kernels::store_position(layout, inputs.keys[row], nullptr, token.position % kPageKeys,
                            token.pages[token.position / kPageKeys] + offset);
  });

  const std::size_t most = workspace_.plan.most_keys;
  const Rows ratings{ratings_.data(), store::ScratchPlan::kRatedRows,
                     workspace_.store.grant().context};
  for (std::size_t first = 0; first < step.rows.size(); first += ratings.count) {
    const auto rows =
        std::span(step.rows).subspan(first, std::min(ratings.count, step.rows.size() - first));
    const std::size_t last = std::ranges::max(rows, {}, &StepRow::position).position;
    if (last < most) continue;
    cpu.threads.run((last / kSpanKeys + 1) * rows.size(), [&](std::size_t task, std::size_t) {
      const std::size_t i = task % rows.size(), key = task / rows.size() * kSpanKeys;
      if (rows[i].position < std::max(most, key)) return;
      cpu.kernels.rate_keys({layout, rows[i].pages, offset, key,
                             std::min<std::size_t>(rows[i].position + 1, key + kSpanKeys),
                             inputs.queries[first + i], indexer.heads, 1},
                            inputs.head_weights[first + i], ratings[i] + key);
    });
    cpu.threads.run(rows.size(), [&](std::size_t i, std::size_t) {
      if (rows[i].position < most) return;
      choose_highest({ratings[i], rows[i].position + 1}, {chosen(step) + (first + i) * most, most});
    });
  }
}

}  // namespace larder::compute
