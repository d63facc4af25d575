#include "services/cli/terminal/stop_signals.h"

#include <poll.h>
#include <sys/signalfd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "shared/base/descriptor.h"
#include "shared/base/error.h"

namespace larder::cli {
namespace {

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGQUIT);
  sigaddset(&signals, SIGTERM);
  // A blocked signal is queued even if it is ignored, which would defeat nohup.
  struct sigaction hang_up{};
  ::sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  return signals;
}

}  // namespace

void defer_stop_signals() {
  const sigset_t signals = stop_signals();
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
}

void check_stop_signals() {
  const sigset_t signals = stop_signals();
  const timespec no_wait{};
  if (const int signal = ::sigtimedwait(&signals, nullptr, &no_wait); signal > 0) {
    throw Stopped(signal);
  }
}

bool wait_readable(const std::vector<int>& descriptors, std::chrono::milliseconds timeout) {
  const sigset_t signals = stop_signals();
  const base::Descriptor pending(::signalfd(-1, &signals, SFD_CLOEXEC));
  if (!pending) base::fail_errno("cannot watch for signals");
  std::vector<pollfd> watched = {{.fd = pending.get(), .events = POLLIN}};
  for (const int descriptor : descriptors) watched.push_back({.fd = descriptor, .events = POLLIN});
  const long ready = TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), timeout.count()));
  if (ready < 0) base::fail_errno("cannot wait for input");
  check_stop_signals();
  return ready > 0;
}

void exit_by_signal(int signal) {
  std::fflush(stdout);
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  ::sigprocmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(signal);
  std::_Exit(128 + signal);  // a container's first process outlives the signal
}

}  // namespace larder::cli
