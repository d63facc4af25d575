#include "services/compute/gpu/vram_experts.h"

#include <algorithm>
#include <utility>

namespace larder::compute {
namespace {

// A survey looks at every expert, and heat moves slowly.
constexpr unsigned kRestAfterIdleRound = 3;
// With fewer slots than this, the loader cannot spare any to be pinned.
constexpr std::size_t kLeastSlotsToPin = 8;

}  // namespace

VramExperts::VramExperts(Parts parts, const program::GpuPlacement& placement, std::size_t device)
    : parts_(std::move(parts)),
      placement_(placement),
      store_(parts_.resources.store),
      segment_(store_.weights()),
      layer_residents_(placement.expert_homes.size()) {
  for (std::uint32_t layer = 0; layer < layer_residents_.size(); ++layer) {
    homes_.insert(homes_.end(), segment_.plan().layers[layer].experts.size(),
                  {.layer = layer, .is_own = placement.expert_homes[layer].device == device});
  }
  for (std::size_t i = 0; const store::SizeClass& size : segment_.experts().size_classes()) {
    const std::size_t slots = segment_.header().slots_beside_towers[i++];
    pins_left_.push_back(slots >= size.experts       ? size.experts
                         : slots >= kLeastSlotsToPin ? slots / 2
                                                     : 0);
  }
  for (auto* list : {&candidates_, &rated_residents_}) list->reserve(homes_.size());
}

void VramExperts::start(Address table) {
  table_ = table;
  const std::vector<Weights> none(homes_.size());
  parts_.stream.write(table, none.data(), none.size() * sizeof(Weights));
  spare_bytes_ = parts_.room.free_bytes();
  reads_in_place_ = parts_.device.in_place({segment_.at(segment_.layout().weights), 1}) != 0;
}

void VramExperts::withdraw() {
  for (Id id = 0; id < homes_.size(); ++id) {
    if (is_resident(id)) store_.set_in_vram(id, false);
    if (homes_[id].is_held) store_.let_go(id);
    homes_[id] = {};
  }
  residents_ = 0;
  copying_.clear();
}

// The changes are kept until they have been made, since the step may be given up.
Address VramExperts::table_of(std::uint32_t layer) {
  const auto place = [this](Id id) { return table_ + id * sizeof(Weights); };
  if (!changed_.empty() && parts_.stream.segment() == 1) {
    std::ranges::sort(changed_);
    changed_.erase(std::ranges::unique(changed_).begin(), changed_.end());
    for (const Id id : changed_) {
      const Weights weights = is_resident(id) ? homes_[id].weights : Weights{};
      parts_.stream.write(place(id), &weights, sizeof weights);
    }
    parts_.stream.after([this] { changed_.clear(); });
  }
  return place(first_of(layer));
}

kernels::Matrix VramExperts::part(Id id, std::size_t index) const {
  return segment_.part(id, index, segment_.directory().find(id));
}

std::optional<VramExperts::Weights> VramExperts::in_place(Id id) const {
  Weights weights{};
  for (std::size_t i = 0; i < segment_.experts().parts(id).size(); ++i) {
    const std::span packed =
        reads_in_place_ ? gpu::as_packed(part(id, i)) : std::span<const std::byte>();
    weights.at(i) = packed.empty() ? 0 : parts_.device.in_place(packed);
    if (weights[i] == 0 || weights[i] % sizeof(float) != 0) return std::nullopt;
  }
  return weights;
}

void VramExperts::upload(Id id, Address place) {
  Home& home = homes_[id];
  home.place = place;
  for (std::size_t i = 0; i < segment_.experts().parts(id).size(); ++i) {
    const kernels::Matrix matrix = part(id, i);
    home.weights.at(i) = std::exchange(place, place + gpu::packed_bytes(matrix));
    home.ticket = parts_.uploader.upload(matrix, home.weights[i]);
  }
  copying_.push_back(id);
  wire::GpuCounts& counts = parts_.resources.times.gpu;
  ++counts.expert_uploads;
  if (!std::exchange(home.has_crossed, had_prompts_)) ++counts.experts_uploaded;
}

void VramExperts::settle() {
  std::erase_if(copying_, [this](Id id) {
    if (!has_arrived(id)) return false;
    homes_[id].is_held = false;
    store_.let_go(id);
    return true;
  });
}

void VramExperts::release(Id id) {
  settle();
  Home& home = homes_[id];
  if (std::exchange(home.is_held, false)) store_.let_go(id);
  if (home.place != 0) parts_.room.give(std::exchange(home.place, 0));
  home.state = kAbsent;
}

void VramExperts::admit(Id id) {
  homes_[id].state = kResident;
  store_.set_in_vram(id, true);
  changed_.push_back(id);
  ++layer_residents_[homes_[id].layer];
  ++residents_;
  ++promotions_;
}

void VramExperts::evict(Id id) {
  assert(is_resident(id));
  if (homes_[id].place == 0) ++pins_left_[segment_.experts().size_class(id)];
  store_.set_in_vram(id, false);
  release(id);
  changed_.push_back(id);
  --layer_residents_[homes_[id].layer];
  --residents_;
}

void VramExperts::evict_those_in_place() {
  for (Id id = 0; id < homes_.size() && reads_in_place_; ++id) {
    if (is_resident(id) && homes_[id].place == 0) evict(id);
  }
}

bool VramExperts::stage(Id id) {
  Home& home = homes_[id];
  had_prompts_ = true;
  if (home.state == kArriving) {  // it serves the prompt first
    std::erase(arriving_, id);
  } else {
    assert(home.state == kAbsent);
    if (!store_.hold(id)) return false;
    home.is_held = true;
    const std::optional<Weights> weights = in_place(id);
    const Address place = weights ? 0 : parts_.claim({.bytes = bytes_of(id)});
    if (weights) home.weights = *weights;
    if (place != 0) upload(id, place);
    if (!weights && place == 0) {
      release(id);
      return false;
    }
  }
  home.state = kStaged;
  staged_bytes_ += bytes_of(id);
  reserve(0);
  return true;
}

void VramExperts::stage_ahead(std::uint32_t layer, std::span<const std::uint32_t> experts) {
  for (const std::uint32_t expert : reads_in_place_ ? experts.first(0) : experts) {
    const Id id = first_of(layer) + expert;
    if (staged_bytes_ + bytes_of(id) > spare_bytes_ / 4) return;
    if (homes_[id].state == kAbsent && segment_.resident(id) && !stage(id)) return;
  }
}

void VramExperts::unstage(Id id) {
  if (!is_staged(id) || !has_arrived(id)) return;
  staged_bytes_ -= bytes_of(id);
  if (homes_[id].place == 0 || parts_.room.free_bytes() < reserved_bytes_) return release(id);
  settle();
  parts_.room.pass_to(homes_[id].place, id);
  admit(id);
}

void VramExperts::unstage_those_in_place() {
  for (Id id = 0; id < homes_.size() && reads_in_place_; ++id) {
    if (homes_[id].place == 0) unstage(id);
  }
}

void VramExperts::keep_staged(std::uint32_t layer, std::span<const std::uint32_t> experts) {
  for (std::uint32_t expert = 0; expert < segment_.plan().layers[layer].experts.size(); ++expert) {
    if (!std::ranges::binary_search(experts, expert)) unstage(first_of(layer) + expert);
  }
}

bool VramExperts::tend(bool has_prompts) {
  settle();
  parts_.uploader.check();
  if (!has_prompts && had_prompts_) {
    for (Id id = 0; id < homes_.size(); ++id) {
      unstage(id);
      homes_[id].has_crossed = false;
    }
  }
  if (!has_prompts) reserved_bytes_ = 0;
  had_prompts_ = has_prompts || staged_bytes_ > 0;
  std::erase_if(arriving_, [this](Id id) {
    if (homes_[id].is_held) return false;
    admit(id);
    return true;
  });
  if (!arriving_.empty()) return true;
  if (rest_ > 0) {
    --rest_;
    return false;
  }
  if (reserved_bytes_ > 0) return false;
  const std::uint64_t before = promotions_;
  start_round(has_prompts);
  rest_ = arriving_.empty() && promotions_ == before ? kRestAfterIdleRound : 0;
  return rest_ == 0;
}

void VramExperts::survey() {
  candidates_.clear();
  rated_residents_.clear();
  for (Id id = 0; id < homes_.size(); ++id) {
    if (is_resident(id)) {
      rated_residents_.push_back({segment_.heat()[id], id});
    } else if (homes_[id].is_own && homes_[id].state == kAbsent && segment_.resident(id)) {
      candidates_.push_back({segment_.heat()[id], id});
    }
  }
  std::ranges::make_heap(candidates_, {}, &Rated::heat);
}

void VramExperts::start_round(bool has_prompts) {
  survey();
  for (std::size_t bytes = 0; !candidates_.empty() && arriving_.size() < kMostPromotions;) {
    std::ranges::pop_heap(candidates_, {}, &Rated::heat);
    const Rated candidate = candidates_.back();
    candidates_.pop_back();
    const std::size_t own = bytes_of(candidate.id);
    if (bytes > 0 && bytes + own > kMostPromotedBytes) return;
    if (!store_.hold(candidate.id)) continue;
    homes_[candidate.id].is_held = true;
    const Promotion promotion = promote(candidate, has_prompts);
    if (promotion != Promotion::kMade) release(candidate.id);
    if (homes_[candidate.id].state == kArriving) bytes += own;
    if (promotion != Promotion::kNoRoom) continue;
    // Those that follow are colder still.
    std::erase_if(candidates_, [&](const Rated& each) { return bytes_of(each.id) == own; });
    std::ranges::make_heap(candidates_, {}, &Rated::heat);
  }
}

// The coldest of the same size, if the candidate has the lead over it.
bool VramExperts::displace(const Rated& candidate, bool is_in_place) {
  const Rated* coldest = nullptr;
  for (const Rated& each : rated_residents_) {
    if ((coldest == nullptr || each.heat < coldest->heat) && is_resident(each.id) &&
        bytes_of(each.id) == bytes_of(candidate.id) && (homes_[each.id].place == 0) == is_in_place)
      coldest = &each;
  }
  if (coldest == nullptr || candidate.heat <= kLeadFactor * coldest->heat + kLeadMargin)
    return false;
  evict(coldest->id);
  return true;
}

// The candidate is held.
VramExperts::Promotion VramExperts::promote(const Rated& candidate, bool has_prompts) {
  const Id id = candidate.id;
  const Tenant tenant{Tenant::kExpert, bytes_of(id), id};
  const std::optional<Weights> weights = in_place(id);
  // On an integrated GPU, one that the loader has yet to repack waits for that.
  if (!weights && reads_in_place_ && kernels::suits_panels(part(id, 0).type, part(id, 0).rows) &&
      !segment_.directory().find(id).repacked)
    return Promotion::kNotYet;
  if (weights) {
    std::size_t& pins_left = pins_left_[segment_.experts().size_class(id)];
    // A prompt may have to borrow slots.
    if (!has_prompts && (pins_left > 0 || displace(candidate, true)) && pins_left > 0) {
      --pins_left;
      homes_[id].weights = *weights;
      admit(id);
      return Promotion::kMade;
    }
  } else {
    Address place = parts_.room.take(tenant, Room::End::kBottom);
    if (place == 0 && !has_prompts && displace(candidate, false))
      place = parts_.room.take(tenant, Room::End::kBottom);
    if (place != 0) {
      upload(id, place);
      homes_[id].state = kArriving;
      arriving_.push_back(id);
      return Promotion::kMade;
    }
  }
  return Promotion::kNoRoom;
}

}  // namespace larder::compute
