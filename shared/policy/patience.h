// The timeout for an expert worker. A worker may fall a quarter of a second behind the local disk,
// at once or bit by bit, and time that it saves is credited. Past that, it is left unused for a
// while. A WorkerLink owns it, on compute's main thread.
#pragma once

#include "shared/policy/backoff.h"

namespace larder::policy {

class Patience {
 public:
  bool is_resting(Clock::time_point now) const { return !rest_.is_over(now); }

  // For work that would take `local` here.
  Clock::duration limit(Clock::duration local) const { return local + kRoundTrip + allowance_; }

  void record(Clock::duration local, Clock::duration waited, Clock::time_point now) {
    allowance_ = std::min(limit(local) - waited, kAllowance);
    if (allowance_ > Clock::duration::zero()) return;
    allowance_ = kAllowance;
    rest_.fail(now);
  }

 private:
  static constexpr Clock::duration kAllowance = std::chrono::milliseconds(250);
  static constexpr Clock::duration kRoundTrip = std::chrono::milliseconds(2);  // is never a loss

  Clock::duration allowance_ = kAllowance;
  Backoff rest_;
};

}  // namespace larder::policy
