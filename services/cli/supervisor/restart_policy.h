// When to start a service again: at once, unless it keeps dying. One that becomes ready each time
// is never given up on, since the gateway drops a request that is the cause. The supervisor owns
// one for each service, on one thread.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace larder::cli {

class RestartPolicy {
 public:
  using Milliseconds = std::chrono::milliseconds;

  static constexpr int kMaxFailedStarts = 10;
  static constexpr Milliseconds kSettledAfter{1000};

  // Empty means give up. `ready_for` is empty if this process never became ready.
  std::optional<Milliseconds> delay_after_death(std::optional<Milliseconds> ready_for) {
    if (ready_for) {
      failed_starts_ = 0;
      return *ready_for >= kSettledAfter ? Milliseconds(0) : kFirstDelay;
    }
    if (++failed_starts_ >= kMaxFailedStarts) return std::nullopt;
    return std::min(kFirstDelay * (1 << (failed_starts_ - 1)), kLongestDelay);
  }

 private:
  static constexpr Milliseconds kFirstDelay{25};
  static constexpr Milliseconds kLongestDelay{2000};

  int failed_starts_ = 0;
};

}  // namespace larder::cli
