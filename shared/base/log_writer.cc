#include "shared/base/log_writer.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace larder::base {
namespace {

// A line that cannot be written is lost. Whoever shares the descriptor may have made it
// non-blocking.
void write_whole(int descriptor, std::string_view line) {
  while (!line.empty()) {
    const ssize_t done = TEMP_FAILURE_RETRY(::write(descriptor, line.data(), line.size()));
    pollfd room{.fd = descriptor, .events = POLLOUT};
    if (done > 0) {
      line.remove_prefix(done);
    } else if (done == 0 || errno != EAGAIN || ::poll(&room, 1, -1) < 0) {
      return;
    }
  }
}

// A thread inherits its mask, and must not take a signal that the process waits for elsewhere.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

struct LogWriter::Queue {
  void add(std::string line) {
    bytes += line.size();
    lines.push_back(std::move(line));
  }

  // One write for each line, so that those of processes that share a pipe do not mix.
  void keep_writing() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return !lines.empty() || is_closed; });
      if (lines.empty()) return;
      const std::string& line = lines.front();
      lock.unlock();
      write_whole(descriptor, line);
      lock.lock();
      bytes -= line.size();
      lines.pop_front();
      if (!lines.empty()) continue;
      is_behind = dropped > 0;
      if (dropped > 0) add(report(std::exchange(dropped, 0)));
      changed.notify_all();
    }
  }

  int descriptor;
  std::function<std::string(std::uint64_t)> report;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::string> lines;
  std::size_t bytes = 0;
  std::uint64_t dropped = 0;
  bool is_behind = false;
  bool is_closed = false;
};

LogWriter::LogWriter(int descriptor, std::function<std::string(std::uint64_t)> report)
    : queue_(std::make_shared<Queue>()) {
  queue_->descriptor = descriptor;
  queue_->report = std::move(report);
  const SignalsBlocked blocked;
  std::thread(&Queue::keep_writing, queue_).detach();
}

LogWriter::~LogWriter() {
  const std::scoped_lock lock(queue_->mutex);
  queue_->is_closed = true;
  queue_->changed.notify_all();
}

void LogWriter::write(std::string_view line) {
  Queue& queue = *queue_;
  std::unique_lock lock(queue.mutex);
  if (queue.dropped > 0 || queue.bytes >= kMaxWaitingBytes) {
    ++queue.dropped;
    return;
  }
  queue.add(std::string(line));
  queue.changed.notify_all();
  if (queue.is_behind) return;
  if (!queue.changed.wait_for(lock, kPatience, [&] { return queue.lines.empty(); }))
    queue.is_behind = true;
}

}  // namespace larder::base
