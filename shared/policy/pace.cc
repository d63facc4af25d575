#include "shared/policy/pace.h"

#include <cassert>
#include <cmath>

namespace larder::policy {
namespace {

constexpr double kMemorySeconds = 1;  // of work
constexpr double kLeastMeasuredSeconds = 0.01;
constexpr std::chrono::seconds kLongestNeglect{2};

}  // namespace

double Pace::busy_seconds(Clock::time_point now) const {
  return queued_bytes_ > 0 ? std::chrono::duration<double>(now - last_).count() : 0;
}

void Pace::pass(Clock::time_point now) {
  const double busy = busy_seconds(now);
  const double kept = std::exp(-std::min(busy, kMemorySeconds) / kMemorySeconds);
  bytes_ *= kept;
  seconds_ = seconds_ * kept + busy;
  last_ = now;
}

void Pace::start(std::uint64_t bytes, Clock::time_point now) {
  pass(now);
  queued_bytes_ += bytes;
}

void Pace::finish(std::uint64_t bytes, Clock::time_point now) {
  pass(now);
  assert(bytes <= queued_bytes_);
  queued_bytes_ -= bytes;
  bytes_ += static_cast<double>(bytes);
}

double Pace::seconds_for(std::uint64_t bytes, Clock::time_point now) const {
  if (queued_bytes_ == 0 && now > last_ + kLongestNeglect) return 0;
  return static_cast<double>(queued_bytes_ + bytes) * (seconds_ + busy_seconds(now)) / bytes_;
}

std::optional<double> Pace::bytes_per_second() const {
  if (seconds_ < kLeastMeasuredSeconds) return std::nullopt;
  return bytes_ / seconds_;
}

}  // namespace larder::policy
