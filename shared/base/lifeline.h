// A service's ties to whoever supervises it, systemd or `larder serve`: readiness, the watchdog and
// SIGTERM. A thread of its own keeps them, and feeds the watchdog only while work is ticking on.
#pragma once

#include <atomic>
#include <chrono>
#include <string>
#include <thread>

namespace larder::base {

class Lifeline {
 public:
  // How often an idle service must tick.
  static constexpr std::chrono::milliseconds kTick{200};

  // Before any other thread starts, since they inherit its signal mask.
  Lifeline();
  ~Lifeline();

  // Any thread, as often as it likes. During start-up, it extends systemd's timeout.
  void tick() { ticked_.store(true, std::memory_order_relaxed); }

  void report_ready();

  // Once another process has become the one that is supervised.
  void fall_silent() { is_silent_ = true; }

  // SIGTERM ends the process at once, unless it has something to save and has called this.
  void defer_stop() { defers_stop_ = true; }
  bool stopping() const { return stopping_; }

 private:
  void watch(const std::stop_token& ending);

  std::atomic<bool> ticked_ = false;
  std::atomic<bool> ready_ = false;
  std::atomic<bool> is_silent_ = false;
  std::atomic<bool> defers_stop_ = false;
  std::atomic<bool> stopping_ = false;
  std::jthread thread_;
};

// One sd_notify message. Throws if there is a supervisor and it cannot be told.
void notify(const std::string& message);

}  // namespace larder::base
