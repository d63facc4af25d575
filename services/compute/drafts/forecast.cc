#include "services/compute/drafts/forecast.h"

namespace larder::compute {
namespace {

constexpr double kPriorDrafts = 4;  // what a prior weighs
// At each step. An answer changes its ways, and a kind that is no longer tried gets another chance.
constexpr double kFading = 0.98;
constexpr double kLeastCount = 1e-6;  // keeps the tallies clear of denormal numbers

}  // namespace

void Forecast::start_after(std::span<const wire::TokenId> tokens) {
  for (Tally& tally : tallies_) {
    tally.right = tally.right < kLeastCount ? 0 : kFading * tally.right;
    tally.all = tally.all < kLeastCount ? 0 : kFading * tally.all;
  }
  for (std::size_t i = 0; i < drafts_.size() && position_ + i < tokens.size(); ++i) {
    Tally& tally = tallies_.at(drafts_[i].kind);
    ++tally.all;
    if (drafts_[i].token != tokens[position_ + i]) break;
    ++tally.right;
  }
  drafts_.clear();
  position_ = tokens.size();
  chosen_ = 0;
}

double Forecast::chance(Evidence evidence) const {
  const Tally& tally = tallies_.at(evidence.kind);
  return (tally.right + kPriorDrafts * evidence.prior) / (tally.all + kPriorDrafts);
}

double Forecast::next_chance(Evidence evidence) const {
  return (drafts_.empty() ? 1 : drafts_.back().chance) * chance(evidence);
}

void Forecast::add(wire::TokenId token, Evidence evidence) {
  drafts_.push_back({token, evidence.kind, next_chance(evidence)});
}

}  // namespace larder::compute
