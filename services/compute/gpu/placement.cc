#include "services/compute/gpu/placement.h"

#include <cassert>
#include <utility>

namespace larder::compute::gpu {
namespace {

// A survey looks at every expert, and heat moves slowly.
constexpr unsigned kRestAfterIdleRound = 3;

}  // namespace

Placement::Placement(Fleet& fleet)
    : fleet_(fleet),
      source_(fleet.source()),
      homes_(fleet.plan().kinds.size()),
      was_on_(fleet.size()) {
  arriving_.reserve(kMostPromotions);
  candidates_.reserve(homes_.size());
  residents_.reserve(homes_.size());
}

Placement::~Placement() {
  for (const ExpertId id : arriving_) source_.let_go(id);
  for (ExpertId id = 0; id < homes_.size(); ++id) evict(id);
}

void Placement::evict(ExpertId id) {
  const Home home = std::exchange(homes_[id], {});
  if (!home.arrived) return;
  source_.set_in_vram(id, false);
  if (fleet_.at(home.gpu) != nullptr) --fleet_.status(home.gpu).experts;
}

void Placement::settle() {
  for (std::size_t index = 0; index < fleet_.size(); ++index) {
    const auto is_bound_here = [&](ExpertId id) { return homes_[id].gpu == index; };
    bool arrived = false;
    if (std::ranges::any_of(arriving_, is_bound_here))
      fleet_.attempt(index, [&](Gpu& gpu) { arrived = gpu.device->has_passed(kPromoted); });
    const bool is_on = fleet_.at(index) != nullptr;
    std::erase_if(arriving_, [&](ExpertId id) {
      if (!is_bound_here(id) || (is_on && !arrived)) return false;
      if (is_on) {
        homes_[id].arrived = true;
        source_.set_in_vram(id, true);
        ++fleet_.status(index).experts;
        ++fleet_.status(index).promotions;
      }
      source_.let_go(id);
      return true;
    });
    for (ExpertId id = 0; was_on_[index] && !is_on && id < homes_.size(); ++id) {
      if (is_bound_here(id)) evict(id);
    }
    was_on_[index] = is_on;
  }
}

bool Placement::tend() {
  if (!fleet_.adopt()) return false;
  settle();
  if (!arriving_.empty()) return true;
  if (rest_-- > 0) return false;
  survey();
  std::size_t bytes = 0;
  for (auto end = candidates_.end(); end != candidates_.begin(); --end) {
    std::ranges::pop_heap(candidates_.begin(), end, {}, &Rated::heat);
    const Rated& candidate = end[-1];
    const std::size_t own = fleet_.plan().bundle_of(candidate.id).bytes;
    if (arriving_.size() == kMostPromotions || (bytes > 0 && bytes + own > kMostPromotedBytes))
      break;
    if (promote(candidate)) bytes += own;
    if (std::ranges::count(is_full_, false) == 0) break;
  }
  rest_ = arriving_.empty() ? kRestAfterIdleRound : 0;
  return !arriving_.empty();
}

void Placement::survey() {
  candidates_.clear();
  residents_.clear();
  is_full_.assign(fleet_.plan().bundles.size(), true);
  if (std::ranges::count(was_on_, true) == 0) return;
  for (ExpertId id = 0; id < homes_.size(); ++id) {
    if (homes_[id].arrived) {
      residents_.push_back({source_.heat(id), id});
    } else if (const auto kind = fleet_.plan().kinds[id]; kind && source_.is_in_ram(id)) {
      candidates_.push_back({source_.heat(id), id});
      is_full_[*kind] = false;
    }
  }
  std::ranges::make_heap(candidates_, {}, &Rated::heat);
}

bool Placement::promote(const Rated& candidate) {
  const std::uint16_t kind = *fleet_.plan().kinds[candidate.id];
  assert(homes_[candidate.id].place == nullptr);
  if (is_full_[kind] || !source_.hold(candidate.id)) return false;
  Home home = find_room(fleet_.plan().bundles[kind].bytes);
  if (home.place == nullptr) home = displace(candidate);
  is_full_[kind] = home.place == nullptr;  // those that follow are colder still
  const bool started = home.place != nullptr && fleet_.attempt(home.gpu, [&](Gpu& gpu) {
    cuda::upload(*gpu.device, source_.expert(candidate.id), home.place, gpu.landing);
    gpu.device->mark(cuda::Queue::kCopy, kPromoted);
  });
  if (!started) {
    source_.let_go(candidate.id);
    return false;
  }
  homes_[candidate.id] = home;
  arriving_.push_back(candidate.id);
  return true;
}

// On the device that is least full, so that each gets its share of the hottest.
Placement::Home Placement::find_room(std::size_t bytes) {
  Home home;
  double most_free = 0;
  for (std::size_t index = 0; index < fleet_.size(); ++index) {
    const Gpu* gpu = fleet_.at(index);
    if (gpu == nullptr || !gpu->room.has(bytes)) continue;
    const double free = static_cast<double>(gpu->room.free_bytes()) / gpu->bytes;
    if (free > most_free) home.gpu = index;
    most_free = std::max(most_free, free);
  }
  if (most_free > 0) home.place = fleet_.at(home.gpu)->room.take(bytes);
  return home;
}

// The coldest of the same size, if the candidate has the lead over it.
Placement::Home Placement::displace(const Rated& candidate) {
  const Plan& plan = fleet_.plan();
  const Rated* coldest = nullptr;
  for (const Rated& resident : residents_) {
    if ((coldest == nullptr || resident.heat < coldest->heat) && homes_[resident.id].arrived &&
        plan.bundle_of(resident.id).bytes == plan.bundle_of(candidate.id).bytes) {
      coldest = &resident;
    }
  }
  if (coldest == nullptr || candidate.heat <= kLeadFactor * coldest->heat + kLeadMargin) return {};
  const Home home{homes_[coldest->id].place, homes_[coldest->id].gpu};
  evict(coldest->id);
  return home;
}

}  // namespace larder::compute::gpu
