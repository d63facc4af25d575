// Measures a drive's throughput while it is busy, and estimates when it would finish another read.
// The loader owns one for each drive, on its main thread.
#pragma once

#include <cstdint>
#include <optional>

#include "shared/policy/backoff.h"

namespace larder::policy {

class Pace {
 public:
  void start(std::uint64_t bytes, Clock::time_point now);
  void finish(std::uint64_t bytes, Clock::time_point now);

  // Includes the queued reads. A drive that has long been idle gives zero, so it is measured again.
  double seconds_for(std::uint64_t bytes, Clock::time_point now) const;

  // Empty until it has worked for a while.
  std::optional<double> bytes_per_second() const;

 private:
  double busy_seconds(Clock::time_point now) const;
  void pass(Clock::time_point now);

  // Both fade. They start as a millisecond at 1 GB/s.
  double bytes_ = 1e6;
  double seconds_ = 1e-3;
  std::uint64_t queued_bytes_ = 0;
  Clock::time_point last_;
};

}  // namespace larder::policy
