#include "shared/policy/precedents.h"

#include <algorithm>
#include <numeric>

namespace larder::policy {
namespace {

constexpr std::size_t kVoters = 8;
// Likeness is a moving average over this share of a token's layers.
constexpr float kMemoryTokens = 0.4F;
constexpr float kLeastLikeness = 1e-6F;  // keeps its cube clear of denormal numbers

float share_in_common(std::span<const ExpertId> a, std::span<const ExpertId> b) {
  std::size_t common = 0;
  for (std::size_t i = 0, j = 0; i < a.size() && j < b.size();) {
    const ExpertId left = a[i];
    const ExpertId right = b[j];
    common += left == right ? 1 : 0;
    i += left <= right ? 1 : 0;
    j += right <= left ? 1 : 0;
  }
  return common == 0 ? 0 : static_cast<float>(common) / std::max(a.size(), b.size());
}

}  // namespace

Precedents::Precedents(std::size_t layers, std::size_t experts) : layers_(layers) {
  for (Poll& poll : polls_) poll.votes.resize(experts);
}

void Precedents::observe(std::uint32_t layer, std::span<const ExpertId> routed) {
  History& history = layers_.at(layer);
  const float rate = std::min(1.0F, 1 / (kMemoryTokens * layers_.size()));
  for (std::size_t lag = 1; lag <= history.routed.size(); ++lag) {
    float& likeness = likeness_[lag];
    likeness += rate * (share_in_common(routed, history.ago(lag)) - likeness);
    likeness = std::max(likeness, kLeastLikeness);
  }
  if (history.routed.size() < kTokens) history.routed.emplace_back();
  history.routed[history.turns++ % kTokens].assign(routed.begin(), routed.end());
  polls_are_stale_ = true;
}

void Precedents::vote(std::size_t lag, float weight, Poll& poll) const {
  if (lag == 0) return;  // what came after is still to come
  poll.total += weight;
  for (const History& history : layers_) {
    if (lag > history.routed.size()) continue;
    for (const ExpertId expert : history.ago(lag)) poll.votes[expert] += weight;
  }
}

const std::array<Precedents::Poll, 2>& Precedents::polls() {
  if (!polls_are_stale_) return polls_;
  polls_are_stale_ = false;
  std::array<std::uint16_t, kTokens> lags{};
  std::iota(lags.begin(), lags.end(), 1);
  std::ranges::partial_sort(lags, lags.begin() + kVoters, std::greater(),
                            [&](std::size_t lag) { return likeness_[lag]; });
  for (std::size_t turn = 0; turn < polls_.size(); ++turn) {
    Poll& poll = polls_[turn];
    std::ranges::fill(poll.votes, 0);
    poll.total = 0;
    for (const std::size_t lag : std::span(lags).first(kVoters)) {
      vote(lag - turn, likeness_[lag] * likeness_[lag] * likeness_[lag], poll);
    }
  }
  return polls_;
}

}  // namespace larder::policy
