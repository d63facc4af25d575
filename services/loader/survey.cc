#include "services/loader/survey.h"

#include <algorithm>

namespace larder::loader {
namespace {

constexpr std::chrono::seconds kRestAfterFailure{1};

}  // namespace

const store::Checksum* Survey::next_failed() {
  const Drives::Failures& failed = drives_.failed();
  if (failed.empty()) return nullptr;
  const auto next = failed.upper_bound(last_failed_);
  return last_failed_ = (next != failed.end() ? next : failed.begin())->first;
}

const store::Checksum* Survey::next_unknown() {
  if (next_ == entries_.size() && std::exchange(has_skipped_, false)) next_ = 0;
  for (; next_ < entries_.size(); ++next_) {
    if (entries_[next_].sum == store::Checksum::kUnknown) return &entries_[next_++];
  }
  return nullptr;
}

void Survey::advance(bool is_idle) {
  if (is_reading_) return;
  const policy::Clock::time_point now = policy::Clock::now();
  const store::Checksum* entry = now >= next_retry_ ? next_failed() : nullptr;
  retries_ = entry != nullptr;
  if (!retries_ && is_idle && now >= next_unknown_) entry = next_unknown();
  is_reading_ = entry != nullptr;
  if (is_reading_)
    drives_.survey(entry->range(), kTag,
                   retries_ ? Drives::From::kAnyCopyInBulk : Drives::From::kOriginal);
}

void Survey::take(const Arrival& arrival) {
  is_reading_ = false;
  if (!arrival.error_number) return;
  has_skipped_ |= !retries_;
  (retries_ ? next_retry_ : next_unknown_) = policy::Clock::now() + kRestAfterFailure;
}

}  // namespace larder::loader
