// The weight segment: the dense weights, the expert arena, and what is known of their bytes. It
// outlives every release that would store the same bytes, so nothing in it depends on a program's
// bookkeeping or on a setting that can change in place.
//
// It describes itself. A table at its start gives the place of each named section, and a reader
// computes no offset but those within the arena. A later release may add sections, and fields at
// the end of WeightFacts, which an earlier one's segment has as zeros; all else here is fixed.
//
// A WeightSegment's own members never change, so threads may share one. It refers to the model,
// which must outlive it.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/matrix.h"
#include "shared/families/identity.h"
#include "shared/families/model.h"
#include "shared/store/budget.h"
#include "shared/store/checksums.h"
#include "shared/store/expert_table.h"
#include "shared/store/read_failure.h"
#include "shared/store/segment.h"

namespace larder::store {

struct FileStamp {
  std::uint64_t bytes;
  std::int64_t first_modified_ns;  // when the segment was made
  // As the file last was while it was known to hold these weights.
  std::atomic<std::int64_t> modified_ns;
  std::atomic<std::uint64_t> version;
  std::uint64_t digest;  // once the dense weights are ready
};

// The directory's entry for an expert. Only the loader writes it. It names a slot only while that
// has the whole expert, so it is true whenever a loader dies.
struct StoredExpert {
  struct alignas(8) Place {
    std::uint32_t slot;
    std::uint16_t is_whole;
    std::uint16_t is_repacked;
  };

  std::atomic<Place> place;
  std::atomic<std::uint64_t> repacked_sum;  // of its bytes in that layout
};

// Weights that were found damaged in RAM may have spoilt all that was computed from them.
struct Damage {
  // It rises to an odd number when damage is found, and to an even one once that is repaired.
  // Nothing that was computed under one value may be used under another.
  std::atomic<std::uint32_t> count;
  std::atomic<std::uint32_t> forgotten;  // the count for which saved pages have been deleted
  std::atomic<std::uint64_t> unit;       // while the count is odd, as the scrubber numbers them
  // Unix times. All weights were right at the first, and at the second before the oldest damage
  // that is not forgotten.
  std::atomic<std::int64_t> clean_at_s;
  std::atomic<std::int64_t> suspect_since_s;
  std::atomic<std::int64_t>
      found_at_s;  // of the latest; at first, just before the segment was made
};

struct WeightFacts {
  std::uint64_t fingerprint;
  std::uint64_t storage_identity;
  std::uint64_t token;            // drawn at random, so no other segment has it
  std::uint64_t available_bytes;  // of the machine before this was made, for `memory: auto`

  std::uint64_t weights, dense_window, dense_slots, dense_slot_bytes, arena;  // as in WeightLayout
  std::atomic<std::uint64_t> arena_bytes;  // that are in use, or are being taken

  std::uint64_t identity;  // the checkpoint's, once the dense weights are ready
  std::atomic<bool> dense_ready;

  Damage damage;
  std::atomic<std::uint64_t> damaged_reads, repairs, scrubs;
};

// Offsets in the segment.
struct WeightLayout {
  struct Section {
    std::array<char, 24> name;
    std::uint64_t offset;
    std::uint64_t bytes;
  };

  WeightLayout() = default;
  // Of a new one.
  WeightLayout(const families::LoadPlan& plan, const ExpertTable& experts,
               std::vector<DenseGroup> groups = {});

  bool streams(families::WeightId id) const { return group_numbers[id] != 0; }

  std::vector<Section> sections;
  std::vector<DenseGroup> streamed;
  // For each dense weight, its group's, from 1; zero if it is resident.
  std::vector<std::uint32_t> group_numbers;

  std::uint64_t weights = 0;  // where the dense weights start; clients only read from here on
  std::vector<std::uint64_t> dense;  // that of one that streams is within a slot of the window
  std::uint64_t dense_window = 0;
  std::uint32_t dense_slots = 0;
  std::uint64_t dense_slot_bytes = 0;
  std::uint64_t arena = 0;  // the rest of the segment, which takes memory only where it is used
};

class WeightSegment {
 public:
  // Its arena has addresses for as many slots as `host` could hold, so that it can grow in place.
  static WeightSegment create(const base::Instance& instance, const families::Model& model,
                              const Budget& budget, const base::Host& host = {});

  // Why the segment is not this model's. Empty if it is.
  static std::optional<std::string> mismatch(const Segment& segment, const families::Model& model);

  // `segment` must have no mismatch.
  WeightSegment(Segment segment, const families::Model& model);

  // Why a new segment would be better, although this one can go on serving. Empty if it suits.
  std::optional<std::string> objection() const;

  // Like objection(), for a file that kept its size and time but may hold other weights. It reads
  // the dense weights of each that is not known to be the same.
  std::optional<std::string> find_other_file() const;

  // The machine as it would be without this segment.
  base::Host host() const;

  // For these settings, around the weights as they lie. Throws as plan_budget() does.
  Budget plan_budget(const base::BudgetOptions& options) const;

  // The plan's files, with the sizes and times that go with the weights here.
  std::vector<checkpoint::File> files() const;

  // Whether this open file, as it is now, can stand for one of the plan's. If so, that is recorded.
  // Unless it is known to be the same, this reads its dense weights and samples. Throws if it
  // cannot.
  bool verify(std::uint32_t index, const checkpoint::File& file) const;

  // Before `dense_ready` is set.
  void record(const families::Digests& digests) const;

  const Segment& segment() const { return segment_; }
  const families::Model& model() const { return *model_; }
  const families::LoadPlan& plan() const { return model_->plan; }
  const ExpertTable& experts() const { return experts_; }
  const WeightLayout& layout() const { return layout_; }

  WeightFacts& facts() const { return *facts_; }
  std::span<StoredExpert> stored_experts() const { return stored_experts_; }
  std::span<std::uint64_t> expert_digests() const;
  Checksums checksums() const { return checksums_; }
  // For each of families::dense_batches(), of its bytes here. Zero for one that streams.
  std::span<std::uint64_t> dense_sums() const;
  std::span<std::atomic<std::uint64_t>> bytes_read() const;     // for each file, then each mirror
  std::span<std::atomic<float>> heat() const { return heat_; }  // experts' long-run uses per token

  // One matrix of an expert in this slot. Repacking changes only the parts that suit panels.
  kernels::Matrix part(ExpertId id, std::size_t part, std::uint32_t slot, bool repacked) const;
  // Where a range lies in a slot as it was read.
  const std::byte* range_at(ExpertId id, std::size_t range, std::uint32_t slot) const;
  // Chains `earlier` with the bytes of one part of a repacked expert.
  std::uint64_t repacked_sum(ExpertId id, std::size_t part, std::uint32_t slot,
                             std::uint64_t earlier) const;

  // A dense weight that streams, while that slot of the window has its group.
  kernels::Matrix streamed_matrix(families::WeightId id, std::uint32_t slot) const;
  std::uint64_t dense_slot_offset(std::uint32_t slot) const {
    return layout_.dense_window + slot * layout_.dense_slot_bytes;
  }

  std::byte* at(std::uint64_t offset) const { return segment_.bytes().data() + offset; }
  // For the loader: a writable pointer to these bytes of the weights, with their pages populated.
  std::byte* room(const std::byte* place, std::uint64_t bytes) const;
  std::uint64_t slot_offset(std::size_t size_class, std::uint32_t slot) const {
    return layout_.arena + experts_.slot_offset(size_class, slot);
  }
  // The end of the last huge page that these slots reach into.
  std::uint64_t end_of(std::span<const std::uint32_t> slots) const;

  // Spends a little time now, so that the first tokens take few page faults.
  void map_weights() const;

  // Records that weights were damaged, at some time since `clean_at_s`, and adds `steps` to the
  // count.
  void note_damage(std::int64_t clean_at_s, std::uint32_t steps) const;

 private:
  std::span<FileStamp> stamps() const;

  Segment segment_;
  const families::Model* model_;
  ExpertTable experts_;
  WeightFacts* facts_;
  std::span<StoredExpert> stored_experts_;
  std::span<std::atomic<float>> heat_;
  Checksums checksums_;
  WeightLayout layout_;
};

}  // namespace larder::store
