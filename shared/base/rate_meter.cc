#include "shared/base/rate_meter.h"

#include <algorithm>

namespace larder::base {
namespace {

constexpr std::chrono::seconds kRateWindow(10);
constexpr std::chrono::milliseconds kLeastSampleGap(50);  // which bounds the samples of a fast job
constexpr double kLeastSpanS = 1e-6;

}  // namespace

void RateMeter::note(Time now, std::uint64_t done) {
  if (!samples_.empty() && done < samples_.back().done) samples_.clear();
  if (!samples_.empty() && done == samples_.back().done) return;
  if (samples_.size() > 1 && samples_.back().time - samples_.end()[-2].time < kLeastSampleGap)
    samples_.pop_back();
  samples_.push_back({now, done});
  while (samples_.size() > 2 && now - samples_[1].time >= kRateWindow) samples_.pop_front();
}

std::optional<double> RateMeter::rate(Time now) const {
  if (samples_.size() < 2) return std::nullopt;
  const Sample& first = samples_.front();
  const Sample& last = samples_.back();
  const auto usual_step = (last.time - first.time) / std::ssize(samples_);
  const std::chrono::duration<double> span = std::max(last.time, now - 2 * usual_step) - first.time;
  return static_cast<double>(last.done - first.done) / std::max(span.count(), kLeastSpanS);
}

}  // namespace larder::base
