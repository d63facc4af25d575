// Threads that stay up between jobs. Each works through its own run of consecutive tasks, so that
// it reads memory in order, and then takes from the others' ends, on its own NUMA node first. A job
// never waits for a thread that holds none of its tasks, so having more threads than cores costs
// little.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <thread>
#include <vector>

namespace larder::compute {

// Counts the parts of one piece of work, as a job's tasks finish them.
class alignas(64) Tally {
 public:
  // True for the call that completes the whole. Its caller sees what the others wrote, and the
  // tally starts again from zero.
  bool add(std::size_t part, std::size_t whole) {
    if (part == whole) return true;
    if (sum_.fetch_add(part, std::memory_order_acq_rel) + part < whole) return false;
    sum_.store(0, std::memory_order_relaxed);
    return true;
  }

 private:
  friend class ThreadPool;

  std::atomic<std::size_t> sum_ = 0;
  std::atomic<std::uint64_t> signalled_in_ = 0;  // a job's number
};

// How a phase's tasks are dealt out.
struct Shares {
  std::size_t tasks = 0;
  // A thread takes so many at once while its run is long, and fewer towards its end.
  std::size_t most_at_once = 1;
  // If not empty: the end of each node's tasks.
  std::span<const std::size_t> node_ends;
};

// Some of a job's tasks. It refers to its work, which must outlive it.
class Phase {
 public:
  Phase() = default;
  // Calls work(first, end, thread) for ranges of tasks. `work` must not throw.
  template <typename Work>
  Phase(const Shares& shares, const Work& work)
      : shares_(shares),
        context_(&work),
        call_([](const void* context, std::size_t first, std::size_t end, std::size_t thread) {
          (*static_cast<const Work*>(context))(first, end, thread);
        }) {}

  // Set where each of its tasks awaits all of the phase before. That counts as a barrier.
  bool awaits_all = false;

 private:
  friend class ThreadPool;

  Shares shares_;
  const void* context_ = nullptr;
  void (*call_)(const void*, std::size_t, std::size_t, std::size_t) = nullptr;
};

struct Seating {
  // The end of each NUMA node's threads, which are consecutive. Empty for one node.
  std::vector<std::size_t> node_ends;
  std::function<void(std::size_t thread)> take_seat;  // each thread calls it first, if it is set
};

class ThreadPool {
 public:
  using Clock = std::chrono::steady_clock;

  // `threads` includes the caller's, which calls `on_task` after each range of tasks that it runs.
  explicit ThreadPool(
      std::size_t threads, std::function<void()> on_task = [] {}, Seating seating = {});
  ~ThreadPool();

  std::size_t size() const { return runs_.size(); }
  std::size_t nodes() const { return seating_.node_ends.size(); }

  // Calls work(task, thread) for each task below `tasks`. One thread starts all jobs.
  template <typename Work>
  void run(std::size_t tasks, const Work& work) {
    const auto ranges = [&](std::size_t first, std::size_t end, std::size_t thread) {
      for (std::size_t task = first; task < end; ++task) work(task, thread);
    };
    run({Phase({tasks}, ranges)});
  }

  // One job, with no barrier between its phases: a thread goes on to the next when none of a phase
  // is left to take. So a task awaits what it needs of earlier phases, and never of its own.
  void run(std::initializer_list<Phase> phases);

  // For tasks. The one that awaits sees all that the one that signals has seen.
  void signal(Tally& tally) const { tally.signalled_in_.store(jobs_, std::memory_order_release); }
  void await(const Tally& tally) {
    if (!is_signalled(tally)) idle_until(tally);
  }

  // The rest is for the thread that starts jobs.
  std::uint64_t barriers() const { return barriers_; }
  // The time so far in which two threads or more held tasks, and were not awaiting.
  std::uint64_t parallel_ns();
  // When this thread found nothing left of the last job's first phase.
  Clock::time_point first_phase_end() const { return first_phase_end_; }

 private:
  static constexpr std::size_t kMostPhases = 3;

  // The atomic zeroes it. With initialisers here, Clang would find no default constructor for Run.
  struct alignas(8) Tasks {
    std::uint32_t first;
    std::uint32_t end;
  };
  struct alignas(64) Run {
    std::array<std::atomic<Tasks>, kMostPhases> left;
  };
  // The threads of one node.
  struct Neighbours {
    std::size_t first, end;
  };

  bool is_signalled(const Tally& tally) const {
    return tally.signalled_in_.load(std::memory_order_acquire) == jobs_;
  }
  void idle_until(const Tally& tally);
  void deal(std::size_t phase);
  void serve(std::size_t thread);
  void drain(std::size_t phase, std::size_t thread, Neighbours neighbours);
  Tasks claim(std::size_t phase, std::size_t owner, bool from_front);
  void begin_work();
  void end_work();

  std::vector<Run> runs_;
  std::function<void()> on_task_;
  Seating seating_;
  // Timing costs each thread a contended write, so a large pool times only one job in so many.
  std::uint32_t jobs_for_each_timed_;

  // Other threads read these only after a claim, when the job cannot change.
  alignas(64) std::array<Phase, kMostPhases> phases_;
  std::uint64_t jobs_ = 0;
  bool is_timed_ = false;

  alignas(64) std::array<std::atomic<std::uint32_t>, kMostPhases> unfinished_{};
  std::atomic<std::uint32_t> working_ = 0;         // threads
  std::atomic<std::int64_t> job_parallel_ns_ = 0;  // ends less beginnings

  alignas(64) std::atomic<std::uint32_t> wake_count_ = 0;
  std::array<std::atomic<std::uint32_t>, kMostPhases> most_at_once_{};  // zero: no such phase
  std::atomic<bool> stopping_ = false;

  alignas(64) std::uint64_t barriers_ = 0;
  std::int64_t estimated_ns_ = 0, reported_ns_ = 0;  // in parallel
  Clock::time_point first_phase_end_;
  std::vector<std::jthread> workers_;
};

}  // namespace larder::compute
