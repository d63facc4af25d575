// For ThreadSanitizer. The jobs use plain memory, so only the pool orders their reads and writes.

#include "services/compute/runtime/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <numeric>
#include <thread>
#include <vector>

namespace larder::compute {
namespace {

// Holds each of `tasks` tasks until all have begun, which puts each on a thread of its own. It is
// relaxed, so that it orders nothing.
void meet(std::atomic<std::size_t>& begun, std::size_t tasks) {
  begun.fetch_add(1, std::memory_order_relaxed);
  while (begun.load(std::memory_order_relaxed) < tasks) std::this_thread::yield();
}

TEST(ThreadPool, AJobSeesWhatTheLastOneWrote) {
  constexpr std::size_t kJobs = 500;
  for (const std::size_t threads : {2, 5}) {
    std::size_t callers_tasks = 0;
    ThreadPool pool(threads, [&] { ++callers_tasks; });
    std::vector<std::size_t> from(23);
    std::vector<std::size_t> to(from.size());
    std::vector<std::size_t> tasks_of(threads);
    for (std::size_t job = 0; job < kJobs; ++job) {
      pool.run(from.size(), [&](std::size_t task, std::size_t thread) {
        to[task] = from[(task + job) % from.size()] + 1;
        ++tasks_of[thread];
        if (task == job % from.size()) std::this_thread::yield();  // so that others steal
      });
      from.swap(to);
    }
    EXPECT_EQ(from, std::vector(from.size(), kJobs));
    EXPECT_EQ(std::reduce(tasks_of.begin(), tasks_of.end()), kJobs * from.size());
    EXPECT_EQ(callers_tasks, tasks_of[0]);
  }
}

TEST(ThreadPool, EveryThreadWakesForAJobAndForTheEnd) {
  constexpr std::size_t kThreads = 4;
  for (int round = 0; round < 20; ++round) {
    ThreadPool pool(kThreads);
    std::vector<int> jobs_of(kThreads);
    for (int job = 1; job <= 3; ++job) {
      std::atomic<std::size_t> begun = 0;
      pool.run(kThreads, [&](std::size_t /*task*/, std::size_t thread) {
        meet(begun, kThreads);
        ++jobs_of[thread];
      });
      ASSERT_EQ(jobs_of, std::vector(kThreads, job));
      // Some pauses end while the threads spin, and some after they have gone to sleep.
      std::this_thread::sleep_for(std::chrono::microseconds(100 * round));
    }
  }
}

TEST(ThreadPool, ALaterPhaseSeesWhatItAwaited) {
  constexpr std::size_t kGroups = 5, kEach = 7;
  for (const std::size_t threads : {1, 2, 9}) {
    ThreadPool pool(threads);
    std::vector<Tally> tallies(kGroups);
    std::vector<std::size_t> parts(kGroups * kEach), sums(kGroups);
    for (std::size_t job = 1; job <= 300; ++job) {
      const auto write = [&](std::size_t first, std::size_t end, std::size_t /*thread*/) {
        for (std::size_t task = first; task < end; ++task) {
          if (task == job % parts.size()) std::this_thread::yield();
          parts[task] = job;
          if (tallies[task / kEach].add(1, kEach)) pool.signal(tallies[task / kEach]);
        }
      };
      const auto add = [&](std::size_t group, std::size_t /*end*/, std::size_t /*thread*/) {
        pool.await(tallies[group]);
        sums[group] = std::reduce(&parts[group * kEach], &parts[group * kEach] + kEach);
      };
      pool.run({Phase({parts.size(), 4}, write), Phase({kGroups}, add)});
      ASSERT_EQ(sums, std::vector(kGroups, job * kEach));
    }
    EXPECT_EQ(pool.barriers(), 300);
  }
}

TEST(ThreadPool, EachThreadStartsOnItsOwnNodesTasks) {
  ThreadPool pool(3, [] {}, {.node_ends = {1, 3}});
  const std::vector<std::size_t> node_ends{10, 14};
  std::vector<std::vector<std::size_t>> tasks_of(3);
  std::atomic<std::size_t> begun = 0;
  const auto work = [&](std::size_t task, std::size_t /*end*/, std::size_t thread) {
    if (tasks_of[thread].empty()) meet(begun, 3);
    tasks_of[thread].push_back(task);
  };
  pool.run({Phase({14, 1, node_ends}, work)});
  EXPECT_EQ((std::vector{tasks_of[0][0], tasks_of[1][0], tasks_of[2][0]}),
            (std::vector<std::size_t>{0, 10, 12}));
}

// It bounds times by others, and so asserts no speed.
TEST(ThreadPool, TimeIsParallelOnlyWhileTwoThreadsHaveWork) {
  using Clock = ThreadPool::Clock;
  const auto sleep = [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  ThreadPool pool(2);
  Tally tally;
  std::atomic<std::size_t> begun = 0;
  const auto alone = [&](std::size_t, std::size_t, std::size_t) {
    sleep();
    pool.signal(tally);
  };
  const auto waiting = [&](std::size_t, std::size_t, std::size_t) { pool.await(tally); };
  const Clock::time_point start = Clock::now();
  pool.run({Phase({1}, alone), Phase({1}, waiting)});
  const std::chrono::nanoseconds first(pool.parallel_ns());
  EXPECT_LT(first, Clock::now() - start - std::chrono::milliseconds(1));

  pool.run(2, [&](std::size_t, std::size_t) {
    meet(begun, 2);
    sleep();
    meet(begun, 4);
  });
  EXPECT_GT(std::chrono::nanoseconds(pool.parallel_ns()) - first, std::chrono::milliseconds(1));
}

#ifdef __SANITIZE_THREAD__
TEST(ThreadPoolDeathTest, TheSanitizerSeesARaceBetweenTasks) {
  const auto race = [] {
    ThreadPool pool(2);
    std::atomic<std::size_t> begun = 0;
    std::size_t shared = 0;
    pool.run(2, [&](std::size_t task, std::size_t /*thread*/) {
      meet(begun, 2);
      for (int i = 0; i < 100; ++i) {
        shared += task;
        std::this_thread::yield();
      }
    });
  };
  EXPECT_DEATH(race(), "data race");
}
#endif

}  // namespace
}  // namespace larder::compute
