#include "shared/policy/precedents.h"

#include <algorithm>
#include <numeric>

namespace larder::policy {
namespace {

// Likeness is a moving average over this share of a token's layers.
constexpr float kMemoryTokens = 0.4F;
constexpr float kLeastLikeness = 1e-6F;  // keeps its cube clear of denormal numbers

}  // namespace

Precedents::Precedents(std::span<const std::uint32_t> experts_per_layer) {
  ExpertId first = 0;
  for (const std::uint32_t experts : experts_per_layer) {
    layers_.push_back({.first = first, .votes = std::vector<Votes>(experts)});
    first += experts;
  }
  is_routed_.resize(first);
}

void Precedents::observe(std::uint32_t layer, std::span<const ExpertId> routed) {
  History& history = layers_.at(layer);
  const float rate = std::min(1.0F, 1 / (kMemoryTokens * layers_.size()));
  for (const ExpertId expert : routed) is_routed_.at(expert) = 1;
  for (std::size_t lag = 1; lag <= history.routed.size(); ++lag) {
    const std::vector<ExpertId>& earlier = history.ago(lag);
    std::uint32_t common = 0;
    for (const ExpertId expert : earlier) common += is_routed_[expert];
    const float share =
        static_cast<float>(common) / std::max({routed.size(), earlier.size(), std::size_t{1}});
    float& likeness = likeness_[lag];
    likeness = std::max(likeness + rate * (share - likeness), kLeastLikeness);
  }
  for (const ExpertId expert : routed) is_routed_[expert] = 0;
  if (history.routed.size() < kTokens) history.routed.emplace_back();
  history.routed[history.turns++ % kTokens].assign(routed.begin(), routed.end());
  ++observations_;
}

Precedents::Votes Precedents::total() {
  if (elected_at_ != observations_) elect_voters();
  return total_;
}

Precedents::Votes Precedents::votes(std::uint32_t layer, ExpertId expert) {
  History& history = layers_[layer];
  if (history.counted_at != observations_) count_votes(history);
  return history.votes[expert - history.first];
}

// The token just before cannot vote on the second turn: what came that long after it is to come.
void Precedents::elect_voters() {
  elected_at_ = observations_;
  std::array<std::uint16_t, kTokens> lags{};
  std::iota(lags.begin(), lags.end(), 1);
  std::ranges::partial_sort(lags, lags.begin() + kVoters, std::greater(),
                            [&](std::size_t lag) { return likeness_[lag]; });
  total_ = {};
  for (std::size_t i = 0; i < kVoters; ++i) {
    const float likeness = likeness_[lags[i]];
    voters_[i] = {lags[i], likeness * likeness * likeness};
    for (std::size_t turn = 0; turn < total_.size() && turn < lags[i]; ++turn)
      total_[turn] += voters_[i].weight;
  }
}

void Precedents::count_votes(History& history) {
  if (elected_at_ != observations_) elect_voters();
  history.counted_at = observations_;
  std::ranges::fill(history.votes, Votes{});
  for (const auto [lag, weight] : voters_) {
    for (std::size_t turn = 0; turn < total_.size() && turn < lag; ++turn) {
      if (lag - turn > history.routed.size()) continue;
      for (const ExpertId expert : history.ago(lag - turn))
        history.votes[expert - history.first][turn] += weight;
    }
  }
}

}  // namespace larder::policy
