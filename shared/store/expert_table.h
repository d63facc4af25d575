// A load plan's experts, numbered through all layers and sorted into size classes. A slot holds
// each range as O_DIRECT delivers it: widened to whole blocks, so at its file offset within a
// block.
//
// Slots lie in the arena in the order in which a growing cache gets them, so a cache of any size is
// a prefix of it: one for each class, then those of the experts that every token uses, then those
// of the routed ones. Within each of the two groups, every class gets the same share.
#pragma once

#include <cassert>
#include <cstdint>
#include <span>
#include <vector>

#include "shared/families/load_plan.h"

namespace larder::store {

using ExpertId = std::uint32_t;

inline constexpr std::uint64_t kDiskBlockBytes = 4096;
inline constexpr std::size_t kMaxSizeClasses = 256;
inline constexpr std::size_t kMaxExpertRanges = 16;

// The most that a range of this length can take once widened.
std::uint64_t widened_bytes(std::uint64_t bytes);

struct SizeClass {
  std::uint64_t slot_bytes = 0;
  std::uint32_t experts = 0;
  bool always_routed = true;
  bool repackable = false;  // some part has a better layout than its file's

  // Repacking needs one more slot than there are experts in the pool.
  std::uint32_t most_slots() const { return experts + (repackable ? 1 : 0); }
};

// Immutable, so threads may share it. It refers to the plan, which must outlive it.
class ExpertTable {
 public:
  explicit ExpertTable(const families::LoadPlan& plan);

  std::uint32_t size() const { return experts_.size(); }
  ExpertId first_of_layer(std::size_t layer) const {
    assert(layer < layer_starts_.size());
    return layer_starts_[layer];
  }
  std::span<const SizeClass> size_classes() const { return size_classes_; }

  std::size_t size_class(ExpertId id) const { return experts_[id].size_class; }
  std::span<const families::StoredMatrix> parts(ExpertId id) const { return experts_[id].parts; }

  // What is read: each part's numbers, and then any scales that it has.
  std::span<const checkpoint::FileRange> ranges(ExpertId id) const { return experts_[id].ranges; }
  std::size_t ranges_before(ExpertId id, std::size_t part) const;

  // Where in a slot the range's widened read starts.
  std::uint64_t range_offset(ExpertId id, std::size_t range) const;

  std::uint64_t all_ranges() const { return all_ranges_; }

  // From the arena's start.
  std::uint64_t slot_offset(std::size_t size_class, std::uint32_t slot) const {
    assert(slot < slot_offsets_[size_class].size());
    return slot_offsets_[size_class][slot];
  }
  // For each class, the slots that end within so many bytes; but at least one.
  std::vector<std::uint32_t> slots_within(std::uint64_t bytes) const;
  // Up to the end of the last of so many slots of each class.
  std::uint64_t arena_bytes(std::span<const std::uint32_t> slots) const;

 private:
  void lay_out_slots();

  struct Row {
    std::span<const families::StoredMatrix> parts;
    std::vector<checkpoint::FileRange> ranges;
    std::size_t size_class = 0;
  };

  std::vector<Row> experts_;
  std::vector<ExpertId> layer_starts_;
  std::vector<SizeClass> size_classes_;
  std::vector<std::vector<std::uint64_t>> slot_offsets_;  // for each class
  std::uint64_t all_ranges_ = 0;
};

}  // namespace larder::store
