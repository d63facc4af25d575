// Where compute asks for groups of streamed dense weights, each into a slot, and the loader says
// that they are there. It lies in the bookkeeping, and all zeros is empty. A request stands, so
// a successor of either side goes on from it, and nothing is pinned: the loader writes to a slot
// only after a new request for it. Only the compute service that owns the sequences asks, and it
// may replace a request at any time. Each side is one thread.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "shared/store/read_failure.h"

namespace larder::store {

class DenseSlot {
 public:
  struct alignas(8) Request {
    std::uint32_t serial;  // they count from 1
    std::uint32_t group;
  };

  // Compute's side. The last two are for a slot that has been asked for.
  void ask_for(std::uint32_t group) { request_ = {serial() % UINT32_MAX + 1, group}; }
  bool is_for(std::uint32_t group) const { return serial() != 0 && request_.load().group == group; }
  bool is_served() const { return served_ == serial(); }
  std::optional<ReadFailure> failure() const {
    const ReadFailure failure = failure_;
    return failure.serial == serial() ? std::optional(failure) : std::nullopt;
  }

  // The loader's side. It ends a request, well or not, once none of its reads is in flight.
  std::optional<Request> open_request() const {
    const Request request = request_;
    return request.serial != served_ ? std::optional(request) : std::nullopt;
  }
  void fail(ReadFailure failure) { failure_ = failure; }
  void finish(std::uint32_t serial) { served_ = serial; }

 private:
  std::uint32_t serial() const { return request_.load().serial; }

  std::atomic<Request> request_;
  std::atomic<std::uint32_t> served_;
  std::atomic<ReadFailure> failure_;
};

struct DenseWindow {
  // WeightLayout says how many have memory. One is in use while the others are read.
  static constexpr std::uint32_t kSlots = 8;

  std::array<DenseSlot, kSlots> slots;
  std::atomic<std::uint32_t> first;  // the group that is needed soonest; the others follow in turn
};

}  // namespace larder::store
