#include "shared/base/lifeline.h"

#include <pthread.h>
#include <systemd/sd-daemon.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "shared/base/error.h"

namespace larder::base {
namespace {

constexpr std::uint64_t kMicrosecondsPerSecond = 1'000'000;
constexpr std::uint64_t kLongestBeatUs = 10 * kMicrosecondsPerSecond;

// The signal with which the destructor wakes the thread. Anyone else's is ignored, as by default.
constexpr int kWake = SIGURG;

sigset_t watched_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, kWake);
  return signals;
}

timespec beat_interval() {
  std::uint64_t limit_us = 0;
  const std::uint64_t beat_us = ::sd_watchdog_enabled(0, &limit_us) > 0
                                    ? std::min(limit_us / 4, kLongestBeatUs)
                                    : kLongestBeatUs;
  return {static_cast<time_t>(beat_us / kMicrosecondsPerSecond),
          static_cast<long>(beat_us % kMicrosecondsPerSecond * 1000)};
}

}  // namespace

Lifeline::Lifeline() {
  const sigset_t signals = watched_signals();
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  thread_ = std::jthread([this](const std::stop_token& ending) { watch(ending); });
}

Lifeline::~Lifeline() {
  thread_.request_stop();
  ::pthread_kill(thread_.native_handle(), kWake);
}

void Lifeline::report_ready() {
  ready_ = true;
  notify("READY=1");
}

// A beat that cannot be sent is made up for by the next.
void Lifeline::watch(const std::stop_token& ending) {
  const sigset_t signals = watched_signals();
  const timespec interval = beat_interval();
  while (true) {
    const int signal = ::sigtimedwait(&signals, nullptr, &interval);
    if (ending.stop_requested()) return;
    if (signal == SIGTERM) {
      if (!defers_stop_) std::_Exit(EXIT_SUCCESS);
      stopping_ = true;
    }
    if (is_silent_) continue;
    const bool ticked = ticked_.exchange(false);
    if (ticked && !ready_) ::sd_notify(0, "EXTEND_TIMEOUT_USEC=60000000");
    if (ticked || !ready_) ::sd_notify(0, "WATCHDOG=1");  // to wait for another service is no hang
  }
}

void notify(const std::string& message) {
  const int result = ::sd_notify(0, message.c_str());
  if (result < 0) fail_with_code(-result, fmt::format("cannot send {} on NOTIFY_SOCKET", message));
}

}  // namespace larder::base
