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
    return is_current();
  }
  bool is_current() const { return *generation == seen_generation; }

  // Of a page: its eviction need not wait, since it is on disk or cannot be put there.
  void settle() const {
    if (is_current()) *settled_generation = seen_generation;
  }
  bool is_settled() const { return *settled_generation == seen_generation; }

  bool operator==(const LooseView&) const = default;

  static constexpr std::uint32_t kUnsettled = UINT32_MAX;

  const std::byte* bytes;
  const std::atomic<std::uint32_t>* generation;
  std::uint32_t seen_generation;
  std::atomic<std::uint32_t>* settled_generation = nullptr;
};

}  // namespace larder::compute
