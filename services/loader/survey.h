// Reads what nobody has asked for, while the instance is idle. It takes the checksums that are
// still unknown, so that a later change to any weight is found and mirrors may serve it. And it
// tries the ranges that have failed again, so that a fault ends when its cause does. It has one
// read in flight at a time. The expert cache owns it, and runs it on its thread.
#pragma once

#include <cstdint>

#include "services/loader/drives.h"

namespace larder::loader {

class Survey {
 public:
  explicit Survey(Drives& drives) : drives_(drives), entries_(drives.checksums().entries()) {}

  static bool owns(const Arrival& arrival) { return arrival.tag == kTag; }
  void take(const Arrival& arrival);

  // May queue a read, which the caller submits. Unless `is_idle`, only one that has failed.
  void advance(bool is_idle);

 private:
  static constexpr std::uint64_t kTag = std::uint64_t{1} << 61;

  const store::Checksum* next_failed();
  const store::Checksum* next_unknown();

  Drives& drives_;
  std::span<const store::Checksum> entries_;
  std::size_t next_ = 0;
  bool has_skipped_ = false;  // an unknown one, in this pass
  const store::Checksum* last_failed_ = nullptr;
  bool is_reading_ = false;
  bool retries_ = false;  // the last read was of one that had failed
  policy::Clock::time_point next_retry_, next_unknown_;
};

}  // namespace larder::loader
