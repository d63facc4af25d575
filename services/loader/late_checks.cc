// ExpertCache's late checks. Hashing a decode step's misses as they arrive would keep compute
// waiting, so they are published first, and checked while it waits for the next ones. Compute sends
// no token until all are checked. A mismatch then counts as damage in RAM, and from then on every
// read is checked before it is published.
#include <algorithm>

#include "services/loader/expert_cache.h"
#include "shared/base/log.h"

namespace larder::loader {

// False if it is spoilt.
bool ExpertCache::check_late(ExpertId expert) {
  unchecked_.erase(expert);
  const store::Placement placement = directory_.find(expert);
  for (std::size_t i = 0; const checkpoint::FileRange& range : weights_.experts().ranges(expert)) {
    const bool is_there = !placement.repacked && (placement.ready_ranges >> i & 1) != 0;
    if (is_there && !drives_.check(range, weights_.range_at(expert, i, placement.slot))) {
      weights_.note_damage(std::time(nullptr), 2);
      weights_.header().has_unchecked = true;
      spoilt_.push(expert);
      base::log_error(
          "the weight at byte {} of {} was damaged as it was read; dropping the KV cache",
          range.offset, weights_.plan().files[range.file].path.string());
      return false;
    }
    ++i;
  }
  note_checked(expert);
  return true;
}

void ExpertCache::note_checked(ExpertId expert) {
  if (unchecked_.contains(expert) || spoilt_.contains(expert)) return;
  weights_.record_place(expert);
  if (weights_.resident(expert)) repacker_.note_whole(expert);
}

void ExpertCache::check_all() {
  while (!unchecked_.empty()) check_late(unchecked_.front());
  // A new compute service may have used it meanwhile.
  for (; !spoilt_.empty() && read_again(spoilt_.front()); spoilt_.erase(spoilt_.front()))
    weights_.note_damage(std::time(nullptr), 2);
  store::WeightHeader& header = weights_.header();
  if (!spoilt_.empty() || !header.has_unchecked) return;
  header.has_unchecked = false;
  header.awaits_checks = false;
  header.arrivals.raise();
}

// Returns whether it has more to do at once.
bool ExpertCache::check_some() {
  if (!weights_.header().has_unchecked && spoilt_.empty()) return false;
  if (weights_.header().awaits_checks || unchecked_.empty() || !spoilt_.empty() || is_idle()) {
    check_all();
    return false;
  }
  // Only while compute waits for the disk, or it would take a core from that.
  if (std::ranges::all_of(loads_,
                          [](const auto& load) { return load.second.serials == Load().serials; }))
    return false;
  const auto next =
      std::ranges::find_if(unchecked_.experts(), [this](ExpertId id) { return is_unused(id); });
  if (next == unchecked_.experts().end()) return false;
  check_late(*next);
  return true;
}

}  // namespace larder::loader
