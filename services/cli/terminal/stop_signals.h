// Ctrl-C and its kin, as an exception at points of the program's choosing, so that destructors
// clean up whenever the signal comes. The signals are blocked, and every wait looks for them.
#pragma once

#include <chrono>
#include <exception>
#include <vector>

namespace larder::cli {

struct Stopped : std::exception {
  explicit Stopped(int number) : signal(number) {}
  const char* what() const noexcept override { return "stopped by a signal"; }

  int signal;
};

inline constexpr std::chrono::milliseconds kForever(-1);

// Defers SIGINT, SIGTERM and SIGHUP. Call it before any thread starts.
void defer_stop_signals();

// Throws Stopped if one has come.
void check_stop_signals();

// Returns whether one of `descriptors` became readable, or ended, in time. Throws Stopped.
bool wait_readable(const std::vector<int>& descriptors, std::chrono::milliseconds timeout);

inline void pause_for(std::chrono::milliseconds time) { wait_readable({}, time); }

// Ends the process as the signal would have, so that a calling shell stops too.
[[noreturn]] void exit_by_signal(int signal);

}  // namespace larder::cli
