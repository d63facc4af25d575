#include "services/loader/repacker.h"

#include <algorithm>
#include <cassert>
#include <cstring>

namespace larder::loader {
namespace {

// Repacking costs about what this many uses save. A pool that evicts waits for that many.
constexpr std::uint8_t kUsesToRepay = 16;
// A smaller pool cannot afford a spare slot, unless it holds all its experts.
constexpr std::uint32_t kLeastSlots = 128;
constexpr std::uint64_t kStepBytes = 256 * base::kKiB;

}  // namespace

std::uint32_t capacity(const store::WeightStore& weights, std::size_t size_class) {
  const store::SizeClass& size = weights.experts().size_classes()[size_class];
  const std::uint32_t slots = weights.header().slots[size_class];
  if (slots >= size.experts) return size.experts;
  return size.repackable && slots >= kLeastSlots ? slots - 1 : slots;
}

Repacker::Repacker(const store::WeightStore& weights, const kernels::Kernels& kernels)
    : weights_(weights),
      kernels_(kernels),
      spares_(weights.experts().size_classes().size()),
      uses_(weights.experts().size()) {}

bool Repacker::holds_all(std::size_t size_class) const {
  return weights_.header().slots[size_class] >
         weights_.experts().size_classes()[size_class].experts;
}

void Repacker::forget() {
  while (!queue_.empty()) queue_.erase(queue_.front());
  std::ranges::fill(spares_, std::nullopt);
  std::ranges::fill(uses_, 0);
  part_ = row_ = 0;
}

bool Repacker::lacks_spare(std::size_t size_class) const {
  return !spares_[size_class] &&
         capacity(weights_, size_class) < weights_.header().slots[size_class];
}

void Repacker::take_spare(std::size_t size_class, std::vector<std::uint32_t>& free_slots) {
  if (!lacks_spare(size_class) || free_slots.empty()) return;
  spares_[size_class] = free_slots.front();
  free_slots.erase(free_slots.begin());
}

void Repacker::enqueue(store::ExpertId expert) {
  if (uses_[expert] == kUsesToRepay) return;
  uses_[expert] = kUsesToRepay;
  if (spares_[weights_.experts().size_class(expert)] &&
      !weights_.directory().find(expert).repacked) {
    queue_.push(expert);
  }
}

void Repacker::note_whole(store::ExpertId expert) {
  if (holds_all(weights_.experts().size_class(expert))) enqueue(expert);
}

void Repacker::note_routed(store::ExpertId expert) {
  if (!weights_.resident(expert)) return;
  if (uses_[expert] + 1 < kUsesToRepay) {
    ++uses_[expert];
  } else {
    enqueue(expert);
  }
}

void Repacker::note_evicted(store::ExpertId expert) {
  if (std::exchange(uses_[expert], 0) < kUsesToRepay) return;
  if (!queue_.empty() && queue_.front() == expert) part_ = row_ = 0;
  queue_.erase(expert);
}

bool Repacker::advance() {
  if (queue_.empty()) return false;
  const store::ExpertId expert = queue_.front();
  std::uint32_t& spare = spares_[weights_.experts().size_class(expert)].value();
  if (part_ < weights_.experts().parts(expert).size()) {
    copy_some(expert, spare);
    return true;
  }
  store::Directory directory = weights_.directory();
  if (directory.pinned(expert)) return false;
  const std::uint32_t old_slot = directory.find(expert).slot;
  weights_.stored_experts()[expert].repacked_sum = sum_;
  const bool moved = directory.try_move(expert, spare, true);
  weights_.header().arrivals.raise();  // whoever pinned it may have seen the mark
  if (!moved) return false;
  weights_.record_place(expert);
  spare = old_slot;
  queue_.erase(expert);
  part_ = 0;
  return true;
}

void Repacker::copy_some(store::ExpertId expert, std::uint32_t spare) {
  const store::Placement now = weights_.directory().find(expert);
  assert(now.placed && !now.repacked && now.slot != spare);
  const kernels::Matrix from = weights_.part(expert, part_, now);
  const kernels::Matrix to = weights_.part(expert, part_, {.slot = spare, .repacked = true});
  const std::uint64_t row_bytes = kernels::row_bytes(from.type, from.columns);
  const bool panels = to.layout == kernels::Layout::kPanels;
  const std::size_t count =
      panels ? std::min<std::size_t>(
                   base::round_up(base::divide_up(kStepBytes, row_bytes), kernels::kPanelRows),
                   from.rows - row_)
             : from.rows;
  const families::StoredMatrix& stored = weights_.experts().parts(expert)[part_];
  if (panels) {
    kernels_.repack(row_range(from, row_, count),
                    weights_.room(row_range(to, row_, count).data, count * row_bytes));
  } else {
    std::memcpy(weights_.room(to.data, stored.range.bytes), from.data, stored.range.bytes);
  }
  if (row_ == 0 && (panels ? kernels::info(to.type).scales_apart : stored.scales.bytes > 0))
    std::memcpy(weights_.room(to.scales, stored.scales.bytes), from.scales, stored.scales.bytes);
  row_ = (row_ + count) % from.rows;
  if (row_ == 0) end_part(expert, spare);
}

// The copy gets a checksum of its own, so it must have been made from the right bytes.
void Repacker::end_part(store::ExpertId expert, std::uint32_t spare) {
  const store::ExpertTable& experts = weights_.experts();
  const std::uint32_t slot = weights_.directory().find(expert).slot;
  for (std::size_t i = experts.ranges_before(expert, part_);
       i < experts.ranges_before(expert, part_ + 1); ++i) {
    if (weights_.checksums().allow(experts.ranges(expert)[i], weights_.range_at(expert, i, slot)))
      continue;
    damaged_ = expert;
    return note_evicted(expert);
  }
  sum_ = weights_.repacked_sum(expert, part_, spare, part_ == 0 ? 0 : sum_);
  ++part_;
}

}  // namespace larder::loader
