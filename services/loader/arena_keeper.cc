#include "services/loader/arena_keeper.h"

namespace larder::loader {

bool ArenaKeeper::advance() {
  store::WeightHeader& header = weights_.header();
  if (const std::uint32_t now = header.allotment;
      now % 2 == 0 && (now != allotment_ || cache_.has_slots_to_return())) {
    grower_ = {};
    allotment_ = now;
    wanted_end_ = weights_.end_of(header.slots);
    cache_.resize();
  }
  if (!allotment_ || grower_.joinable()) return false;
  const std::uint64_t arena = weights_.layout().arena, end = cache_.used_end();
  std::atomic<std::uint64_t>& taken_bytes = weights_.facts().arena_bytes;
  weights_.segment().release(end, base::round_up(arena + taken_bytes, store::kHugePageBytes));
  taken_bytes = end - arena;
  if (end > wanted_end_ || cache_.is_shrinking()) return true;
  grower_ = std::jthread([this, arena, end, allotment = *allotment_](const std::stop_token& stop) {
    for (std::uint64_t at = arena - arena % store::kHugePageBytes; at < end;
         at += store::kHugePageBytes) {
      if (stop.stop_requested()) return;
      weights_.segment().populate(at, 1);
    }
    weights_.header().settled_allotment = allotment;
  });
  return false;
}

}  // namespace larder::loader
