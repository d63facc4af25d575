#include "shared/policy/prefetch_payoff.h"

namespace larder::policy {
namespace {

// One round is too noisy to go by.
constexpr double kRoundWeight = 0.2;

}  // namespace

bool PrefetchPayoff::should_prefetch() const { return missed_ && pays() != is_trial(); }

void PrefetchPayoff::record(std::uint64_t misses, std::uint64_t lost_ns) {
  const bool counts = missed_ && misses > 0;
  missed_ = misses > 0;
  if (!counts) return;
  const double cost = static_cast<double>(lost_ns + 1) / misses;
  if (is_trial()) {
    trial_cost_ = cost;
  } else {
    usual_cost_ += cost / (kRoundSteps - 1);
  }
  if (++step_ < kRoundSteps) return;
  const double usual_gain = (trial_cost_ - usual_cost_) / (trial_cost_ + usual_cost_);
  gain_ += kRoundWeight * ((pays() ? usual_gain : -usual_gain) - gain_);
  step_ = 0;
  usual_cost_ = 0;
}

}  // namespace larder::policy
