// An XXH3 checksum for each range that the loader reads whole: every matrix of an expert, and every
// batch of a dense weight. The table lies in the weight segment. A checksum is set once, by
// `larder pull` or by the range's first read, and every later read must match it.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "shared/store/dense_groups.h"

namespace larder::store {

struct Checksum {
  static constexpr std::uint64_t kUnknown = 0;

  checkpoint::FileRange range() const { return {static_cast<std::uint32_t>(file), offset, bytes}; }

  std::uint64_t file;
  std::uint64_t offset;
  std::uint64_t bytes;
  std::atomic<std::uint64_t> sum;
};

// Never kUnknown. `earlier` chains it to the checksum of other bytes.
std::uint64_t checksum_of(std::span<const std::byte> bytes, std::uint64_t earlier = 0);

// A view of the table, in the order of checked_ranges().
class Checksums {
 public:
  explicit Checksums(std::span<Checksum> entries = {}) : entries_(entries) {}

  std::span<Checksum> entries() const { return entries_; }

  // Null unless exactly this range has one.
  Checksum* find(const checkpoint::FileRange& range) const;

  // True too if the range has no checksum yet.
  bool allow(const checkpoint::FileRange& range, const std::byte* bytes) const;

 private:
  std::span<Checksum> entries_;
};

// The reads of a dense weight that streams: whole disk blocks, but at its ends.
std::vector<checkpoint::FileRange> streamed_pieces(const checkpoint::FileRange& range);

// Ascending, and each once.
std::vector<checkpoint::FileRange> checked_ranges(const families::LoadPlan& plan,
                                                  std::span<const DenseGroup> streamed = {});

// No fewer than the weight has, without the time that it takes to list them.
std::uint64_t most_batches(const families::DenseWeight& weight);

}  // namespace larder::store
