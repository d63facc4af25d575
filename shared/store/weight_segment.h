// The weight segment: a header, counters, the directory, the dense weights and the expert arena.
// It holds offsets and no pointers. Its layout follows from the load plan, the slot counts and the
// dense weights that stream. A WeightSegment's own members never change, so threads may share one;
// what they may write in the segment is up to each part's protocol.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/matrix.h"
#include "shared/families/identity.h"
#include "shared/families/model.h"
#include "shared/store/budget.h"
#include "shared/store/dense_window.h"
#include "shared/store/directory.h"
#include "shared/store/expert_table.h"
#include "shared/store/routing_ring.h"
#include "shared/store/row_exchange.h"
#include "shared/store/segment.h"
#include "shared/store/signal.h"

namespace larder::store {

// Raise it with any change to what either segment holds, or where.
inline constexpr std::uint64_t kLayoutVersion = 11;

std::string read_error(const checkpoint::File& file, int error_number);
[[noreturn]] void fail_to_read(const checkpoint::File& file, int error_number);

struct FileStamp {
  std::uint64_t bytes;
  std::int64_t first_modified_ns;  // when the segment was made
  // As the file last was while it was known to hold these weights.
  std::atomic<std::int64_t> modified_ns;
  std::atomic<std::uint64_t> version;
  std::uint64_t digest;  // once the dense weights are ready
};

struct ClientArea {
  std::atomic<std::uint32_t> last_serial;
  std::atomic<ReadFailure> failure;
  RoutingRing routing;
};

struct WeightHeader {
  std::atomic<std::uint64_t> layout_version;  // written after the other constants
  SegmentLabel label;
  std::uint64_t fingerprint;
  std::uint64_t plan_hash;
  std::uint64_t memory_bytes;
  base::Sizing asked;
  ComputeGrant grant;
  std::array<std::uint32_t, kMaxSizeClasses> slots;

  std::uint64_t identity;  // the checkpoint's, once the dense weights are ready
  std::atomic<bool> dense_ready;
  std::atomic<bool> arena_grown;  // all its memory has been taken
  std::atomic<std::uint32_t> loader_epoch;
  std::atomic<bool> loader_needs_slot;  // a client that drops a pin must then wake it
  Signal arrivals;                      // of experts, rows and failures
  std::atomic<std::uint64_t> hits;
  std::atomic<std::uint64_t> misses;
  std::atomic<std::uint64_t> prefetches;  // experts read by a prefetch
  std::atomic<std::uint64_t> prefetches_used;
  std::atomic<double> disk_bytes_per_second;  // zero until it has been measured
  DenseWindow dense_window;
  std::array<ClientArea, kMaxClients> clients;
};

// Offsets in the segment.
struct WeightLayout {
  WeightLayout(const families::LoadPlan& plan, const ExpertTable& experts,
               std::span<const std::uint32_t> slots, std::vector<DenseGroup> groups = {});

  bool streams(families::WeightId id) const { return group_numbers[id] != 0; }

  std::vector<DenseGroup> streamed;
  // For each dense weight, its group's, from 1; zero if it is resident. A copy follows the header.
  std::vector<std::uint32_t> group_numbers;

  std::uint64_t file_stamps = 0;
  std::uint64_t file_counters = 0;
  std::uint64_t expert_digests = 0;
  std::uint64_t heat = 0;
  std::uint64_t directory = 0;
  std::uint64_t loan = 0;
  std::vector<std::uint64_t> row_exchanges;  // a table's, then the next one's
  std::uint64_t weights = 0;  // where the dense weights start; clients only read from here on
  std::vector<std::uint64_t> dense;  // that of one that streams is within a slot of the window
  std::uint64_t dense_window = 0;
  std::uint32_t dense_slots = 0;
  std::uint64_t dense_slot_bytes = 0;
  std::vector<std::uint64_t> pools;  // for each size class
  std::uint64_t end = 0;
};

// Refers to the model, which must outlive it.
class WeightSegment {
 public:
  static WeightSegment create(const base::Instance& instance, const families::Model& model,
                              const Budget& budget);

  // Why the segment is not this model's. Empty if it is.
  static std::optional<std::string> mismatch(const Segment& segment, const families::Model& model);

  // `segment` must have no mismatch.
  WeightSegment(Segment segment, const families::Model& model);

  // Why a new segment would be better, although this one can go on serving. Empty if it suits.
  std::optional<std::string> objection(const base::Sizing& sizing) const;

  // Like objection(), for a file that kept its size and time but may hold other weights. It reads
  // the dense weights of each that is not known to be the same.
  std::optional<std::string> find_other_file(const families::Model& model) const;

  // The plan's files, with the sizes and times that go with the weights here.
  std::vector<checkpoint::File> files() const;

  // Whether this open file, as it is now, can stand for one of the plan's. If so, that is recorded.
  // Unless it is known to be the same, this reads its dense weights and samples. Throws if it
  // cannot.
  bool verify(const families::Model& model, std::uint32_t index,
              const checkpoint::File& file) const;

  // Before `dense_ready` is set.
  void record(const families::Digests& digests) const;
  std::span<std::uint64_t> expert_digests() const;

  const Segment& segment() const { return segment_; }
  const families::LoadPlan& plan() const { return *plan_; }
  const ExpertTable& experts() const { return experts_; }
  const WeightLayout& layout() const { return layout_; }

  WeightHeader& header() const;
  // Until it has been measured, that of a slow drive.
  double disk_bytes_per_second() const {
    const double measured = header().disk_bytes_per_second;
    return measured > 0 ? measured : 5e8;
  }
  Directory directory() const;
  RowExchange row_exchange(std::size_t index) const {
    return {at(layout_.row_exchanges[index]), plan_->tables[index / RowExchange::kPerTable]};
  }
  std::span<std::atomic<std::uint64_t>> bytes_read() const;  // for each file, then each mirror
  std::span<std::atomic<float>> heat() const;  // each expert's long-run uses per token

  bool resident(ExpertId id) const {
    return directory().find(id).holds(experts_.ranges(id).size());
  }

  // One matrix of an expert at `placement`. Repacking changes only the parts that suit panels.
  kernels::Matrix part(ExpertId id, std::size_t part, Placement placement) const;

  // A dense weight that streams, while that slot of the window has its group.
  kernels::Matrix streamed_matrix(families::WeightId id, std::uint32_t slot) const;
  std::uint64_t dense_slot_offset(std::uint32_t slot) const {
    return layout_.dense_window + slot * layout_.dense_slot_bytes;
  }

  std::byte* at(std::uint64_t offset) const { return segment_.bytes().data() + offset; }
  // For the loader: a writable pointer to these bytes of the weights, with their pages populated.
  std::byte* room(const std::byte* place, std::uint64_t bytes) const;
  std::uint64_t slot_offset(std::size_t size_class, std::uint32_t slot) const;

 private:
  FileStamp* stamps() const { return reinterpret_cast<FileStamp*>(at(layout_.file_stamps)); }

  Segment segment_;
  const families::LoadPlan* plan_;
  ExpertTable experts_;
  WeightLayout layout_;
};

// Held by a client for as long as it may have pins.
std::filesystem::path client_lock_path(const base::Instance& instance, ClientId client);

}  // namespace larder::store
