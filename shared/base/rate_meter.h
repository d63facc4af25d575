// A job's rate over about its last 10 seconds. It reads no clock. It is not thread-safe.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>

namespace larder::base {

class RateMeter {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // What was done at the first note does not count. A count that falls starts the meter anew.
  void note(Time now, std::uint64_t done);

  // Units a second. It holds between a job's steps, however long they are, and falls once the next
  // is overdue, but never to zero. Empty until the job has advanced.
  std::optional<double> rate(Time now) const;

 private:
  struct Sample {
    Time time;
    std::uint64_t done = 0;
  };

  std::deque<Sample> samples_;  // ascending in both fields
};

}  // namespace larder::base
