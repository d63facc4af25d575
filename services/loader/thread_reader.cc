#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "services/loader/reader.h"
#include "shared/base/descriptor.h"
#include "shared/base/error.h"

namespace larder::loader {
namespace {

constexpr int kThreadsPerDrive = 16;

class ThreadReader final : public Reader {
 public:
  ThreadReader() : finished_event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!finished_event_) base::fail_errno("cannot create an eventfd");
    staff(queues_[0]);
  }

  void start(const Read& read) override {
    Queue& queue = queues_.at(read.drive);
    if (queue.threads.empty()) staff(queue);
    const std::lock_guard lock(mutex_);
    queue.waiting.push_back(read);
    queue.started.notify_one();
  }

  int descriptor() const override { return finished_event_.get(); }

  void collect(std::vector<ReadResult>& results) override {
    const std::lock_guard lock(mutex_);
    eventfd_t count = 0;
    ::eventfd_read(finished_event_.get(), &count);
    results.insert(results.end(), finished_.begin(), finished_.end());
    finished_.clear();
  }

 private:
  // One drive's, so that a slow one holds up no other.
  struct Queue {
    std::condition_variable_any started;
    std::deque<Read> waiting;
    std::vector<std::jthread> threads;
  };

  void staff(Queue& queue) {
    for (int i = 0; i < kThreadsPerDrive; ++i) {
      queue.threads.emplace_back(
          [this, &queue](const std::stop_token& stop) { work(queue, stop); });
    }
  }

  void work(Queue& queue, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (queue.started.wait(lock, stop, [&] { return !queue.waiting.empty(); })) {
      const Read read = queue.waiting.front();
      queue.waiting.pop_front();
      lock.unlock();
      const ssize_t got = ::pread(read.descriptor, read.into.data(), read.into.size(), read.offset);
      const ReadResult result{read.tag, got < 0 ? -errno : got};
      lock.lock();
      if (finished_.empty()) ::eventfd_write(finished_event_.get(), 1);
      finished_.push_back(result);
    }
  }

  base::Descriptor finished_event_;
  std::mutex mutex_;
  std::vector<ReadResult> finished_;
  std::array<Queue, kMaxDrives> queues_;
};

}  // namespace

std::unique_ptr<Reader> make_thread_reader() { return std::make_unique<ThreadReader>(); }

}  // namespace larder::loader
