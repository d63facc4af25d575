#include "shared/store/expert_table.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "kernels/matrix.h"
#include "shared/base/error.h"
#include "shared/base/units.h"

namespace larder::store {
namespace {

std::uint64_t slot_bytes(std::span<const checkpoint::FileRange> ranges) {
  std::uint64_t bytes = 0;
  for (const auto& range : ranges) bytes += widened_bytes(range.bytes);
  return bytes;
}

}  // namespace

std::uint64_t widened_bytes(std::uint64_t bytes) {
  return base::round_up(bytes, kDiskBlockBytes) + kDiskBlockBytes;
}

ExpertTable::ExpertTable(const families::LoadPlan& plan) {
  for (const families::ExpertLayer& layer : plan.layers) {
    layer_starts_.push_back(size());
    for (const families::Expert& expert : layer.experts) {
      std::vector<checkpoint::FileRange> ranges;
      for (const families::StoredMatrix& part : expert.parts) {
        ranges.push_back(part.range);
        if (part.scales.bytes > 0) ranges.push_back(part.scales);
      }
      const std::uint64_t bytes = slot_bytes(ranges);
      const std::size_t index =
          std::ranges::find(size_classes_, bytes, &SizeClass::slot_bytes) - size_classes_.begin();
      if (index == kMaxSizeClasses || ranges.size() > kMaxExpertRanges) {
        base::fail("experts may come in {} sizes and have {} ranges; this model has more",
                   kMaxSizeClasses, kMaxExpertRanges);
      }
      if (index == size_classes_.size()) size_classes_.push_back({.slot_bytes = bytes});
      ++size_classes_[index].experts;
      size_classes_[index].always_routed &= layer.top_k == layer.experts.size();
      for (const families::StoredMatrix& part : expert.parts) {
        size_classes_[index].repackable |= kernels::suits_panels(part.type, part.rows);
      }
      all_ranges_ += ranges.size();
      experts_.push_back({expert.parts, std::move(ranges), index});
    }
  }
  layer_starts_.push_back(size());
  lay_out_slots();
}

void ExpertTable::lay_out_slots() {
  // The group; the share of its class's further slots that a slot completes; and the class.
  std::vector<std::tuple<int, double, std::size_t>> order;
  for (std::size_t i = 0; i < size_classes_.size(); ++i) {
    const SizeClass& size = size_classes_[i];
    order.emplace_back(0, 0, i);
    for (std::uint32_t slot = 1; slot < size.most_slots(); ++slot)
      order.emplace_back(size.always_routed ? 1 : 2, slot / (size.most_slots() - 1.0), i);
  }
  std::ranges::sort(order);
  slot_offsets_.resize(size_classes_.size());
  for (std::uint64_t end = 0; const auto& [group, share, size_class] : order)
    slot_offsets_[size_class].push_back(
        std::exchange(end, end + size_classes_[size_class].slot_bytes));
}

std::vector<std::uint32_t> ExpertTable::slots_within(std::uint64_t bytes) const {
  std::vector<std::uint32_t> slots;
  for (std::size_t i = 0; i < size_classes_.size(); ++i) {
    const auto fits = [&](std::uint64_t offset) {
      return offset + size_classes_[i].slot_bytes <= bytes;
    };
    slots.push_back(std::max<std::ptrdiff_t>(
        1, std::ranges::partition_point(slot_offsets_[i], fits) - slot_offsets_[i].begin()));
  }
  return slots;
}

std::uint64_t ExpertTable::arena_bytes(std::span<const std::uint32_t> slots) const {
  assert(slots.size() >= size_classes_.size());
  std::uint64_t end = 0;
  for (std::size_t i = 0; i < size_classes_.size(); ++i) {
    if (slots[i] > 0)
      end = std::max(end, slot_offset(i, slots[i] - 1) + size_classes_[i].slot_bytes);
  }
  return end;
}

std::size_t ExpertTable::ranges_before(ExpertId id, std::size_t part) const {
  return part + std::ranges::count_if(parts(id).first(part),
                                      [](const auto& earlier) { return earlier.scales.bytes > 0; });
}

std::uint64_t ExpertTable::range_offset(ExpertId id, std::size_t range) const {
  return slot_bytes(ranges(id).first(range));
}

}  // namespace larder::store
