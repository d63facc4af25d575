// A futex in shared memory. A waiter reads count(), checks its condition, and then waits. Any
// thread of any process that maps it may raise it or wait.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace larder::store {

class Signal {
 public:
  std::uint32_t count() const { return count_; }
  void raise();
  void wait(std::uint32_t seen_count, std::chrono::milliseconds timeout);

 private:
  std::atomic<std::uint32_t> count_;
};

}  // namespace larder::store
