// Decides whether decode should read experts on a guess, by trying both ways. Now and then a step
// goes the other way, and its time lost for each miss is set against that of the steps around it.
#pragma once

#include <cstdint>

namespace larder::policy {

class PrefetchPayoff {
 public:
  bool pays() const { return gain_ > 0; }

  // In the next decode step.
  bool should_prefetch() const;

  // The step that should_prefetch() was last asked about. Its lost time is waiting and guessing.
  void record(std::uint64_t misses, std::uint64_t lost_ns);

 private:
  static constexpr std::uint32_t kRoundSteps = 16;

  bool is_trial() const { return step_ == kRoundSteps / 2; }

  double gain_ = 0.05;  // of guessing, from -1 to 1; it is given the benefit of the doubt
  bool missed_ = true;  // in the last step
  std::uint32_t step_ = 0;
  double usual_cost_ = 0;
  double trial_cost_ = 0;
};

}  // namespace larder::policy
