// A full page or a state, for another thread to copy without holding it. The pool must outlive it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace larder::compute {

struct LooseView {
  // False if the bytes have since been given to something else.
  bool copy_to(std::span<std::byte> into) const {
    std::memcpy(into.data(), bytes, into.size());
    std::atomic_thread_fence(std::memory_order_acquire);
    return *generation == seen_generation;
  }

  const std::byte* bytes;
  const std::atomic<std::uint32_t>* generation;
  std::uint32_t seen_generation;
};

}  // namespace larder::compute
