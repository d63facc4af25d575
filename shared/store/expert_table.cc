#include "shared/store/expert_table.h"

#include <algorithm>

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
      experts_.push_back({expert.parts, std::move(ranges), index});
    }
  }
  layer_starts_.push_back(size());
}

std::size_t ExpertTable::ranges_before(ExpertId id, std::size_t part) const {
  return part + std::ranges::count_if(parts(id).first(part),
                                      [](const auto& earlier) { return earlier.scales.bytes > 0; });
}

std::uint64_t ExpertTable::range_offset(ExpertId id, std::size_t range) const {
  return slot_bytes(ranges(id).first(range));
}

}  // namespace larder::store
