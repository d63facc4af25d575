// Threads that stay up between jobs. Each works through its own run of consecutive tasks, so that
// it reads memory in order, and then takes from the others' ends. A job never waits for a thread
// that holds none of its tasks, so having more threads than cores costs little.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

namespace larder::compute {

class ThreadPool {
 public:
  // `threads` includes the caller's, which calls `on_task` after each of its tasks in a job.
  explicit ThreadPool(std::size_t threads, std::function<void()> on_task = [] {});
  ~ThreadPool();

  std::size_t size() const { return runs_.size(); }

  // Calls work(task, thread) for each task below `tasks`. One thread calls this; `work` must not
  // throw.
  template <typename Work>
  void run(std::size_t tasks, const Work& work) {
    if (tasks == 1) return work(0, 0);
    context_ = &work;
    call_ = [](const void* context, std::size_t task, std::size_t thread) {
      (*static_cast<const Work*>(context))(task, thread);
    };
    run_job(tasks);
  }

 private:
  // The atomic zeroes it. With initialisers here, Clang would find no default constructor for Run.
  struct alignas(8) Tasks {
    std::uint32_t first;
    std::uint32_t end;
  };
  struct alignas(64) Run {
    std::atomic<Tasks> left;
  };

  void run_job(std::size_t tasks);
  void serve(std::size_t thread);
  void drain(std::size_t thread);
  std::optional<std::size_t> claim(std::size_t owner, bool from_front);

  std::vector<Run> runs_;
  std::function<void()> on_task_;
  // Read only after a claim, when the job cannot change.
  const void* context_ = nullptr;
  void (*call_)(const void*, std::size_t, std::size_t) = nullptr;
  alignas(64) std::atomic<std::size_t> unfinished_ = 0;
  alignas(64) std::atomic<std::uint32_t> job_number_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> workers_;
};

}  // namespace larder::compute
