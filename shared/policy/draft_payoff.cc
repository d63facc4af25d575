#include "shared/policy/draft_payoff.h"

#include <algorithm>

namespace larder::policy {
namespace {

constexpr std::uint64_t kMostStepsWithDrafts = 15;
// After this many without, the next likely draft is checked whatever its price was.
constexpr std::uint64_t kStepsBeforeTrial = 64;
constexpr double kTrialPrice = 0.7;
constexpr double kProhibitive = 1;
constexpr double kMostPrice = 2;       // beyond this, something else has held the step up
constexpr double kPlainFading = 0.93;  // at each step
constexpr double kPriceFading = 0.85;  // at each step with drafts

}  // namespace

void DraftPayoff::Mean::fade(double share) {
  sum *= share;
  weight *= share;
}

void DraftPayoff::Mean::add(double sample, double its_weight) {
  sum += sample * its_weight;
  weight += its_weight;
}

double DraftPayoff::price(std::size_t requests) const {
  if (requests != requests_ || steps_since_plain_ >= kMostStepsWithDrafts) return kProhibitive;
  return std::clamp(price_.value(), kLeastPrice,
                    steps_since_drafts_ >= kStepsBeforeTrial ? kTrialPrice : kProhibitive);
}

void DraftPayoff::record(std::size_t requests, std::size_t drafts, std::uint64_t ns) {
  if (drafts == 0) {
    plain_ns_.fade(requests == requests_ ? kPlainFading : 0);
    plain_ns_.add(ns + 1, 1);
    requests_ = requests;
    steps_since_plain_ = 0;
    ++steps_since_drafts_;
  } else if (requests == requests_) {
    const double extra_tokens = (ns / plain_ns_.value() - 1) * requests;
    price_.fade(kPriceFading);
    price_.add(std::clamp(extra_tokens / drafts, 0.0, kMostPrice), drafts);
    plain_ns_.fade(kPlainFading);
    ++steps_since_plain_;
    steps_since_drafts_ = 0;
  }
}

}  // namespace larder::policy
