// Adds the time of its scope to a total. The total is not atomic, so only one thread may add to it.
#pragma once

#include <chrono>
#include <cstdint>

namespace larder::compute {

class Stopwatch {
 public:
  explicit Stopwatch(std::uint64_t& total_ns) : total_ns_(total_ns) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() { total_ns_ += std::chrono::nanoseconds(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;

  std::uint64_t& total_ns_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace larder::compute
