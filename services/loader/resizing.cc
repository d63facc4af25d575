// ExpertCache's answer to a new number of slots. A cache that shrinks evicts its coldest experts,
// and moves the others down from the arena's end, one at each turn, while it goes on serving.
#include <algorithm>
#include <cstring>

#include "services/loader/expert_cache.h"

namespace larder::loader {

std::uint64_t ExpertCache::offset_of(ExpertId expert) const {
  return weights_.slot_offset(weights_.experts().size_class(expert), directory_.find(expert).slot);
}

bool ExpertCache::lies_outside(ExpertId expert) const {
  const store::Placement placement = directory_.find(expert);
  return placement.placed && placement.slot >= pools_[weights_.experts().size_class(expert)].slots;
}

void ExpertCache::resize() {
  const store::ExpertTable& experts = weights_.experts();
  std::vector<std::vector<bool>> taken(pools_.size());
  for (std::size_t i = 0; i < pools_.size(); ++i) {
    pools_[i].slots = weights_.header().slots[i];
    taken[i].resize(experts.size_classes()[i].most_slots());
  }
  for (const auto [size_class, slot] : lender_.slots()) taken[size_class][slot] = true;
  has_extra_slots_ = false;
  outside_.clear();
  for (ExpertId expert = 0; expert < experts.size(); ++expert) {
    if (!directory_.find(expert).placed) continue;
    taken[experts.size_class(expert)][directory_.find(expert).slot] = true;
    if (lies_outside(expert)) outside_.push_back(expert);
  }
  std::ranges::sort(outside_, {}, [this](ExpertId expert) { return offset_of(expert); });
  repacker_.forget();
  for (std::size_t i = 0; i < pools_.size(); ++i) {
    pools_[i].free_slots.clear();
    for (std::uint32_t slot = pools_[i].slots; slot-- > 0;) {
      if (!taken[i][slot]) pools_[i].free_slots.push_back(slot);
    }
    repacker_.take_spare(i, pools_[i].free_slots);
  }
  for (ExpertId expert = 0; expert < experts.size(); ++expert) {
    if (weights_.resident(expert)) repacker_.note_whole(expert);
  }
  plan_refills();
}

std::uint64_t ExpertCache::used_end() const {
  const store::ExpertTable& experts = weights_.experts();
  std::vector<std::uint32_t> slots;
  slots.reserve(pools_.size());
  for (const Pool& pool : pools_) slots.push_back(pool.slots);
  for (const auto [size_class, slot] : lender_.slots())
    slots[size_class] = std::max(slots[size_class], slot + 1);
  if (const auto last = std::find_if(outside_.rbegin(), outside_.rend(),
                                     [this](ExpertId id) { return lies_outside(id); });
      last != outside_.rend()) {
    std::uint32_t& count = slots[experts.size_class(*last)];
    count = std::max(count, directory_.find(*last).slot + 1);
  }
  return weights_.end_of(slots);
}

// So that reads can go on from a mirror, or from a drive that answers again. The processes'
// allowance has room for so few.
bool ExpertCache::add_extra_slot(std::size_t size_class) {
  constexpr std::uint32_t kMostExtraSlots = 2;
  Pool& pool = pools_[size_class];
  const store::SizeClass& size = weights_.experts().size_classes()[size_class];
  const auto is_it = [&](store::SlotId lent) {
    return lent.size_class == size_class && lent.slot == pool.slots;
  };
  if (pool.slots >=
          std::min(size.most_slots(), weights_.header().slots[size_class] + kMostExtraSlots) ||
      is_shrinking() || std::ranges::any_of(lender_.slots(), is_it)) {
    return false;
  }
  const std::uint64_t end = weights_.slot_offset(size_class, pool.slots) + size.slot_bytes;
  if (end > weights_.segment().bytes().size()) return false;
  std::atomic<std::uint64_t>& taken_bytes = weights_.facts().arena_bytes;
  taken_bytes = std::max<std::uint64_t>(taken_bytes, end - weights_.layout().arena);
  pool.free_slots.push_back(pool.slots++);
  return has_extra_slots_ = true;
}

// False if none can go now.
bool ExpertCache::evict_coldest(std::size_t size_class) {
  const std::optional<ExpertId> coldest =
      policy_.victim(size_class, [this](ExpertId id) { return is_unused(id); });
  return coldest && try_evict(*coldest);
}

bool ExpertCache::move_inside(ExpertId expert) {
  if (!is_unused(expert) || (unchecked_.contains(expert) && !check_late(expert))) return false;
  if (!weights_.resident(expert)) return try_evict(expert);
  const std::size_t size_class = weights_.experts().size_class(expert);
  std::vector<std::uint32_t>& free_slots = pools_[size_class].free_slots;
  if (free_slots.empty()) return evict_coldest(size_class);
  const std::uint64_t bytes = weights_.experts().size_classes()[size_class].slot_bytes;
  std::memcpy(
      weights_.room(weights_.at(weights_.slot_offset(size_class, free_slots.back())), bytes),
      weights_.at(offset_of(expert)), bytes);
  has_news_ = true;  // whoever pins it meanwhile may see the mark
  if (!directory_.try_move(expert, free_slots.back(), directory_.find(expert).repacked))
    return false;
  weights_.record_place(expert);
  free_slots.pop_back();
  return true;
}

bool ExpertCache::shrink() {
  while (!outside_.empty() && !lies_outside(outside_.back())) outside_.pop_back();
  if (!outside_.empty()) return move_inside(outside_.back());
  for (std::size_t i = 0; i < pools_.size(); ++i) {
    if (!repacker_.lacks_spare(i)) continue;
    if (pools_[i].free_slots.empty()) evict_coldest(i);
    repacker_.take_spare(i, pools_[i].free_slots);
  }
  return false;
}

}  // namespace larder::loader
