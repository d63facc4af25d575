#include "services/compute/runtime/thread_pool.h"

#include <algorithm>
#include <cassert>

namespace larder::compute {
namespace {

// Longer than the gaps between a token's jobs, and shorter than a read from disk.
constexpr std::chrono::microseconds kSpinTime{400};
constexpr auto kRelaxed = std::memory_order_relaxed;

// True as soon as `done` is. It yields often, since the loader and ZeroMQ need a core too.
template <typename Done>
bool spin_briefly(Done done) {
  for (int i = 0; i < 1000; ++i) {
    if (done()) return true;
#ifdef __x86_64__
    if (i % 8 == 0) __builtin_ia32_pause();
#endif
  }
  std::this_thread::yield();
  return false;
}

std::int64_t now_ns() {
  return std::chrono::nanoseconds(ThreadPool::Clock::now().time_since_epoch()).count();
}

}  // namespace

ThreadPool::ThreadPool(std::size_t threads, std::function<void()> on_task, Seating seating)
    : runs_(threads),
      on_task_(std::move(on_task)),
      seating_(std::move(seating)),
      jobs_for_each_timed_(std::max<std::size_t>(threads / 4, 1)) {
  if (seating_.node_ends.empty()) seating_.node_ends = {threads};
  assert(seating_.node_ends.back() == threads);
  for (std::size_t thread = 1; thread < threads; ++thread) {
    workers_.emplace_back([this, thread] { serve(thread); });
  }
  if (seating_.take_seat) seating_.take_seat(0);
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++wake_count_;
  wake_count_.notify_all();
}

void ThreadPool::run(std::initializer_list<Phase> phases) {
  assert(phases.size() > 0 && phases.size() <= kMostPhases);
  std::size_t tasks = 0;
  for (const Phase& phase : phases) tasks += phase.shares_.tasks;
  if (tasks == 0) return;
  if (const Phase& first = *phases.begin(); tasks == 1 && first.shares_.tasks == 1)
    return first.call_(first.context_, 0, 1, 0);

  const std::int64_t start_ns = now_ns();
  // By a hash, so that the sample has no period in common with a layer's jobs.
  is_timed_ = (++jobs_ * 0x9E3779B97F4A7C15 >> 40) % jobs_for_each_timed_ == 0;
  job_parallel_ns_.store(0, kRelaxed);
  std::ranges::copy(phases, phases_.begin());
  for (std::size_t phase = 0; phase < kMostPhases; ++phase) {
    const Shares shares = phase < phases.size() ? phases_[phase].shares_ : Shares{};
    unfinished_[phase].store(shares.tasks, kRelaxed);
    most_at_once_[phase].store(shares.tasks > 0 ? shares.most_at_once : 0, kRelaxed);
  }
  for (std::size_t phase = 0; phase < phases.size(); ++phase) deal(phase);
  ++wake_count_;
  wake_count_.notify_all();

  for (std::size_t phase = 0; phase < phases.size(); ++phase) {
    if (phase == 1) first_phase_end_ = Clock::now();
    drain(phase, 0, {0, seating_.node_ends.front()});
  }
  const auto is_done = [this] {
    return std::ranges::all_of(unfinished_, [](const auto& count) { return count == 0; });
  };
  while (!spin_briefly(is_done)) {
  }

  barriers_ += 1 + std::ranges::count(phases, true, &Phase::awaits_all);
  const std::int64_t job_ns = now_ns() - start_ns;
  estimated_ns_ += job_ns;
  if (is_timed_) {
    const std::int64_t serial_ns = job_ns - std::max<std::int64_t>(job_parallel_ns_, 0);
    estimated_ns_ -= serial_ns * jobs_for_each_timed_;
  }
}

// An estimate from a sample can fall for a while, and a counter must not.
std::uint64_t ThreadPool::parallel_ns() {
  reported_ns_ = std::max(reported_ns_, estimated_ns_);
  return reported_ns_;
}

void ThreadPool::deal(std::size_t phase) {
  const Shares& shares = phases_[phase].shares_;
  assert(shares.most_at_once > 0);
  const auto divide = [&](std::size_t first, std::size_t end, Neighbours threads) {
    const std::size_t count = threads.end - threads.first;
    const auto bound = [&](std::size_t i) {
      return static_cast<std::uint32_t>(first + (end - first) * i / count);
    };
    for (std::size_t i = 0; i < count; ++i)
      runs_[threads.first + i].left[phase].store({bound(i), bound(i + 1)},
                                                 std::memory_order_release);
  };
  if (shares.node_ends.empty()) return divide(0, shares.tasks, {0, size()});
  assert(shares.node_ends.size() == nodes() && shares.node_ends.back() == shares.tasks);
  for (std::size_t node = 0, task = 0, thread = 0; node < nodes(); ++node) {
    divide(task, shares.node_ends[node], {thread, seating_.node_ends[node]});
    task = shares.node_ends[node];
    thread = seating_.node_ends[node];
  }
}

void ThreadPool::serve(std::size_t thread) {
  if (seating_.take_seat) seating_.take_seat(thread);
  const auto node = std::ranges::upper_bound(seating_.node_ends, thread);
  const Neighbours neighbours{node == seating_.node_ends.begin() ? 0 : node[-1], *node};
  for (std::uint32_t seen = 0; !stopping_;) {
    const auto sleep_at = Clock::now() + kSpinTime;
    while (!spin_briefly([&] { return wake_count_ != seen; })) {
      if (Clock::now() > sleep_at) wake_count_.wait(seen);
    }
    seen = wake_count_;
    // If the next job has begun meanwhile, this thread starts again from its first phase.
    for (std::size_t phase = 0; phase < kMostPhases && wake_count_ == seen; ++phase) {
      if (most_at_once_[phase].load(kRelaxed) > 0) drain(phase, thread, neighbours);
    }
  }
}

void ThreadPool::drain(std::size_t phase, std::size_t thread, Neighbours neighbours) {
  const std::size_t near = neighbours.end - neighbours.first;
  // With many threads, looking through all the runs would take longer than a small job.
  for (std::size_t step = 0; step < size() && (step == 0 || unfinished_[phase] > 0); ++step) {
    const std::size_t own = thread - neighbours.first;
    const std::size_t owner =
        step < near ? neighbours.first + (own + step) % near
                    : (neighbours.end + (own + step - near) % (size() - near)) % size();
    Tasks tasks = claim(phase, owner, step == 0);
    if (tasks.first == tasks.end) continue;
    begin_work();
    std::uint32_t finished = 0;
    for (; tasks.first < tasks.end; tasks = claim(phase, owner, step == 0)) {
      phases_[phase].call_(phases_[phase].context_, tasks.first, tasks.end, thread);
      finished += tasks.end - tasks.first;
      if (thread == 0) on_task_();
    }
    end_work();
    unfinished_[phase] -= finished;
  }
}

// Claims shrink with the run, so that all threads end at about the same time.
ThreadPool::Tasks ThreadPool::claim(std::size_t phase, std::size_t owner, bool from_front) {
  std::atomic<Tasks>& left = runs_[owner].left[phase];
  for (Tasks all = left; all.first < all.end;) {
    const std::uint32_t count =
        std::max(std::min((all.end - all.first) / 3, most_at_once_[phase].load(kRelaxed)), 1U);
    const std::uint32_t cut = from_front ? all.first + count : all.end - count;
    const Tasks front{all.first, cut}, back{cut, all.end};
    if (left.compare_exchange_weak(all, from_front ? back : front))
      return from_front ? front : back;
  }
  return {};
}

// Both read the clock on the side that makes the parallel time the shorter.
void ThreadPool::begin_work() {
  if (is_timed_ && working_.fetch_add(1, kRelaxed) == 1)
    job_parallel_ns_.fetch_sub(now_ns(), kRelaxed);
}

void ThreadPool::end_work() {
  if (!is_timed_) return;
  const std::int64_t end_ns = now_ns();
  if (working_.fetch_sub(1, kRelaxed) == 2) job_parallel_ns_.fetch_add(end_ns, kRelaxed);
}

void ThreadPool::idle_until(const Tally& tally) {
  end_work();
  while (!spin_briefly([&] { return is_signalled(tally); })) {
  }
  begin_work();
}

}  // namespace larder::compute
