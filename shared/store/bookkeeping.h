// The bookkeeping segment: pins, rings, counters and the budget's division, through which the
// loader and its clients work together. It holds offsets and no pointers. All of it can be made
// anew from the weight segment and the settings, which a loader does when it finds another version.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "shared/store/budget.h"
#include "shared/store/dense_window.h"
#include "shared/store/directory.h"
#include "shared/store/routing_ring.h"
#include "shared/store/segment.h"
#include "shared/store/signal.h"

namespace larder::store {

// What every version has at its start.
struct BookkeepingHead {
  // Written last. Zero retires the segment: whoever uses it must end, and start again.
  std::atomic<std::uint64_t> version;
  SegmentLabel label;
  std::uint64_t weights_token;  // of the weight segment that it goes with
};

struct ClientArea {
  std::atomic<std::uint32_t> last_serial;
  std::atomic<ExpertId> failed_expert;  // set before `failure`
  std::atomic<ReadFailure> failure;
  RoutingRing routing;
};

struct WeightHeader {
  // The budget's division. Whoever holds compute's lock may change it, and the loader follows.
  std::atomic<std::uint32_t> allotment;          // counts the changes twice, and is odd during one
  std::atomic<std::uint32_t> settled_allotment;  // the last for which the arena has just its memory
  base::BudgetOptions asked;                     // with the threads and GPUs filled in
  std::uint64_t memory_bytes;
  std::uint64_t tower_needs;  // which tell whether it was divided for these towers
  ComputeGrant grant;
  std::array<std::uint32_t, kMaxSizeClasses> slots;  // one of the next two
  std::array<std::uint32_t, kMaxSizeClasses> usual_slots, slots_beside_towers;

  std::atomic<std::uint32_t> loader_epoch;
  std::atomic<bool> loader_needs_slot;  // a client that drops a pin must then wake it
  std::atomic<bool> drive_is_silent;    // for so long that it may be hanging
  // Some published bytes have not been checked, so no result may leave; and a client waits for
  // that.
  std::atomic<bool> has_unchecked, awaits_checks;
  Signal arrivals;  // of experts, rows and failures
  std::atomic<std::uint64_t> hits;
  std::atomic<std::uint64_t> misses;
  std::atomic<std::uint64_t> prefetches;  // experts read by a prefetch
  std::atomic<std::uint64_t> prefetches_used;
  std::atomic<double> disk_bytes_per_second;  // zero until it has been measured
  DenseWindow dense_window;
  std::array<ClientArea, kMaxClients> clients;
};

// Offsets in the segment.
struct BookkeepingLayout {
  static std::uint64_t version();

  BookkeepingLayout(const families::LoadPlan& plan, const ExpertTable& experts);

  std::uint64_t header = 0;
  std::uint64_t directory = 0;
  std::uint64_t loan = 0;
  std::vector<std::uint64_t> row_exchanges;  // a table's, then the next one's
  std::uint64_t end = sizeof(BookkeepingHead);
};

}  // namespace larder::store
