// Decides whether decode should prefetch experts, by measuring both ways. One step in each round
// does the opposite of the others, and its time lost per miss is compared with theirs. The engine
// owns it, on compute's main thread.
#pragma once

#include <cstdint>

namespace larder::policy {

class PrefetchPayoff {
 public:
  bool pays() const { return gain_ > 0; }

  // In the next decode step.
  bool should_prefetch() const;

  // Records the step after should_prefetch(). `lost_ns` is disk waits plus predicting the experts.
  void record(std::uint64_t misses, std::uint64_t lost_ns);

 private:
  static constexpr std::uint32_t kRoundSteps = 16;

  bool is_trial() const { return step_ == kRoundSteps / 2; }

  double gain_ = 0.05;  // of prefetching, from -1 to 1; it starts slightly in favour
  bool missed_ = true;  // in the last step
  std::uint32_t step_ = 0;
  double usual_cost_ = 0;
  double trial_cost_ = 0;
};

}  // namespace larder::policy
