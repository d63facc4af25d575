#include "services/compute/backends/top_scores.h"

#include <algorithm>
#include <utility>

#include "kernels/reference/ops.h"

namespace larder::compute {
namespace {

using kernels::reference::rank_of;

constexpr std::size_t kLeastBandScores = 2048;
constexpr std::size_t kMostScoreBands = 16;  // one thread adds up their counts

struct alignas(64) ScoreBand {
  std::span<const float> scores;
  std::array<std::uint32_t, 256> counts{};  // by the next byte, of those that are tied so far
  std::size_t above = 0;                    // of its scores, those that are kept for certain
  std::size_t ties = 0;                     // those that equal the lowest rank, and are kept
  std::uint32_t* selected = nullptr;
};

}  // namespace

// The lowest rank that is kept is found a byte at a time. The counts then say where each band's
// choices go.
void select_highest(ThreadPool& threads, std::span<const float> scores,
                    std::span<std::uint32_t> selected) {
  const std::size_t count =
      std::min({kMostScoreBands, threads.size(), scores.size() / kLeastBandScores});
  if (count < 2) return kernels::reference::select_highest(scores, selected);
  assert(selected.size() <= scores.size());
  std::array<ScoreBand, kMostScoreBands> room;
  const std::span bands = std::span(room).first(count);
  for (std::size_t i = 0; i < count; ++i)
    bands[i].scores =
        scores.first(scores.size() * (i + 1) / count).subspan(scores.size() * i / count);

  std::uint64_t least = 0;
  std::size_t wanted = selected.size();
  for (int shift = 24; shift >= 0; shift -= 8) {
    threads.run(count, [&](std::size_t i, std::size_t) {
      std::array<std::uint32_t, 256> counts{};
      for (const float score : bands[i].scores) {
        const std::uint32_t upper = rank_of(score) >> shift;
        counts[upper & 255] += upper >> 8 == least ? 1 : 0;
      }
      bands[i].counts = counts;
    });
    for (std::size_t byte = 255;; --byte) {
      std::size_t tied = 0;
      for (const ScoreBand& band : bands) tied += band.counts[byte];
      if (tied >= wanted) {
        least = least << 8 | byte;
        break;
      }
      wanted -= tied;
      for (ScoreBand& band : bands) band.above += band.counts[byte];
    }
  }

  std::uint32_t* next = selected.data();
  for (ScoreBand& band : bands) {
    band.ties = std::min<std::size_t>(wanted, band.counts[least & 255]);
    wanted -= band.ties;
    band.selected = std::exchange(next, next + band.above + band.ties);
  }
  threads.run(count, [&](std::size_t i, std::size_t) {
    ScoreBand& band = bands[i];
    for (const float& score : band.scores) {
      const bool tied = rank_of(score) == least && band.ties > 0;
      band.ties -= tied ? 1 : 0;
      if (tied || rank_of(score) > least) *band.selected++ = &score - scores.data();
    }
  });
}

}  // namespace larder::compute
