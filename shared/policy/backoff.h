// Exponential backoff: retry after a second, and wait twice as long each time that the retry soon
// fails too. It is a plain value, used by its owner's thread.
#pragma once

#include <algorithm>
#include <chrono>

namespace larder::policy {

using Clock = std::chrono::steady_clock;

class Backoff {
 public:
  void fail(Clock::time_point now) {
    rest_ = now > until_ + kLongest ? kShortest : std::clamp(2 * rest_, kShortest, kLongest);
    until_ = now + rest_;
  }

  bool is_over(Clock::time_point now) const { return now >= until_; }

 private:
  static constexpr std::chrono::seconds kShortest{1};
  static constexpr std::chrono::seconds kLongest{32};

  std::chrono::seconds rest_{0};
  Clock::time_point until_;
};

}  // namespace larder::policy
