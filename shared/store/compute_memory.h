// What a compute service allocates beside the segments, for the budget to count.
#pragma once

#include <map>
#include <tuple>

#include "shared/program/cuts.h"
#include "shared/program/scratch.h"
#include "shared/store/sequence_layout.h"

namespace larder::store {

program::Limits limits_of(const ComputeGrant& grant, std::size_t threads,
                          std::span<const SlotPlace> slots);

// It remembers its results, since a budget tries many grants. One thread uses it, and the model
// and the slots must outlive it.
class ComputeMemory {
 public:
  ComputeMemory(const families::Model& model, std::span<const SlotPlace> slots)
      : model_(model), slots_(slots), programs_(model) {}

  std::uint64_t bytes(const ComputeGrant& grant, std::size_t threads) const;
  // What a stretch parks for each of its rows.
  std::size_t record_bytes() const { return record_bytes_; }

 private:
  using Key = std::tuple<std::string_view, std::array<std::size_t, 5>>;

  const families::Model& model_;
  std::span<const SlotPlace> slots_;
  program::Programs programs_;
  std::size_t record_bytes_ = program::Cuts(programs_.main).record_bytes;
  mutable std::map<Key, std::uint64_t> scratch_bytes_;
};

}  // namespace larder::store
