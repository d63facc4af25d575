// Serves compute's requests for the dense weights that stream, straight into the window's slots.
// They come from the model's own files, unless those fail. It gives the drives
// a few batches at a time, so that a missed expert or a replaced request waits for little. The
// expert cache owns it, and runs it on its thread.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "services/loader/drives.h"
#include "shared/store/weight_store.h"

namespace larder::loader {

class DenseStreamer {
 public:
  // No read of an earlier loader may still be in flight.
  DenseStreamer(const store::WeightStore& weights, Drives& drives);

  static bool owns(const Arrival& arrival) { return arrival.tag >> kTagShift == 1; }
  void take(const Arrival& arrival);

  // Ends the requests whose reads are done, and starts as many reads as it has room for.
  void advance();
  bool is_idle() const { return in_flight() == 0; }

 private:
  static constexpr int kTagShift = 62;

  struct Batch {
    checkpoint::FileRange range;
    std::uint64_t offset = 0;  // of its first block, in a slot
  };

  // The work on one slot's request.
  struct Fill {
    std::optional<store::DenseSlot::Request> request;
    std::size_t started = 0;  // batches
    std::size_t in_flight = 0;
    std::optional<store::ReadFailure> failure;
  };

  std::size_t in_flight() const;
  void advance(std::uint32_t index);

  const store::WeightStore& weights_;
  Drives& drives_;
  std::vector<std::vector<Batch>> batches_;  // of each group
  std::array<Fill, store::DenseWindow::kSlots> fills_;
};

}  // namespace larder::loader
