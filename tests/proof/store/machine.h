// What the store's real code runs on in a simulation. machine.cc takes the place, at link time, of
// the futex, the socket to the loader and the compiler's atomic operations.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>

#include "shared/wire/messages.h"
#include "tests/proof/store/scheduler.h"

namespace larder::proof {

// One atomic operation on a segment, by a live process.
struct Access {
  const void* address = nullptr;
  std::uint64_t seen = 0;
  std::uint64_t left = 0;  // what the word holds afterwards
  bool writes = false;
};

// One exists at a time.
class Machine {
 public:
  explicit Machine(Scheduler& scheduler);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  Scheduler& scheduler;
  std::array<std::span<std::byte>, 2> segments;
  std::deque<wire::Message> inbox;  // the loader's

  std::function<void(Access&)> tamper;  // before each access takes effect
  std::function<void()> after_write;
  std::function<bool(const wire::Message&)> delivers;
};

}  // namespace larder::proof
