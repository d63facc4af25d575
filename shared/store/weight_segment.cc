#include "shared/store/weight_segment.h"

#include <algorithm>
#include <cassert>

#include "shared/base/error.h"
#include "shared/checkpoint/input_file.h"
#include "shared/families/identity.h"
#include "shared/store/loan_table.h"

namespace larder::store {
namespace {

WeightHeader& header_of(const Segment& segment) {
  return *reinterpret_cast<WeightHeader*>(segment.bytes().data());
}

std::span<std::uint32_t> group_numbers_in(const Segment& segment, const families::LoadPlan& plan) {
  return {reinterpret_cast<std::uint32_t*>(&header_of(segment) + 1), plan.dense.size()};
}

std::vector<DenseGroup> groups_in(const Segment& segment, const families::LoadPlan& plan) {
  std::vector<DenseGroup> groups;
  for (families::WeightId id = 0; const std::size_t number : group_numbers_in(segment, plan)) {
    groups.resize(std::max(groups.size(), number));
    if (number > 0) groups[number - 1].push_back(id);
    ++id;
  }
  return groups;
}

}  // namespace

std::string read_error(const checkpoint::File& file, int error_number) {
  const std::string cause =
      error_number == 0        ? "it has become shorter"
      : error_number == ESTALE ? "it has changed since it was loaded, or a program that touched it "
                                 "still has it open for writing; put it back and close it, or stop "
                                 "the instance and start it again"
                               : std::generic_category().message(error_number);
  return fmt::format("cannot read {}: {}", file.path.string(), cause);
}

void fail_to_read(const checkpoint::File& file, int error_number) {
  throw base::Error(read_error(file, error_number));
}

WeightLayout::WeightLayout(const families::LoadPlan& plan, const ExpertTable& experts,
                           std::span<const std::uint32_t> slots, std::vector<DenseGroup> groups)
    : streamed(std::move(groups)),
      group_numbers(plan.dense.size()),
      dense(plan.dense.size()),
      end(sizeof(WeightHeader) + plan.dense.size() * sizeof(std::uint32_t)) {
  assert(slots.size() >= experts.size_classes().size());
  const auto take = [this](std::uint64_t bytes, std::uint64_t alignment) {
    const std::uint64_t start = base::round_up(end, alignment);
    end = start + bytes;
    return start;
  };
  file_stamps = take(plan.files.size() * sizeof(FileStamp), kCacheLineBytes);
  file_counters =
      take((plan.files.size() + base::kMaxMirrors) * sizeof(std::uint64_t), kCacheLineBytes);
  expert_digests = take(experts.size() * sizeof(std::uint64_t), kCacheLineBytes);
  heat = take(experts.size() * sizeof(float), kCacheLineBytes);
  directory = take(experts.size() * sizeof(DirectoryEntry), kCacheLineBytes);
  loan = take(LoanTable::bytes(experts.size()), kCacheLineBytes);
  for (std::size_t i = 0; i < plan.tables.size() * RowExchange::kPerTable; ++i) {
    row_exchanges.push_back(
        take(RowExchange::bytes(plan.tables[i / RowExchange::kPerTable]), kCacheLineBytes));
  }
  weights = take(0, kHugePageBytes);
  for (std::uint32_t number = 1; const DenseGroup& group : streamed) {
    std::uint64_t bytes = 0;
    for (const families::WeightId id : group) {
      const families::StoredMatrix& stored = plan.dense[id].stored;
      group_numbers[id] = number;
      dense[id] = bytes;
      bytes += widened_bytes(stored.range.bytes) +
               (stored.scales.bytes > 0 ? widened_bytes(stored.scales.bytes) : 0);
    }
    dense_slot_bytes = std::max(dense_slot_bytes, bytes);
    ++number;
  }
  for (families::WeightId id = 0; id < plan.dense.size(); ++id) {
    if (!streams(id)) dense[id] = take(plan.dense[id].bytes(), kCacheLineBytes);
  }
  dense_slots = std::min(groups_between_experts(plan, streamed), DenseWindow::kSlots);
  dense_window = take(dense_slots * dense_slot_bytes, kDiskBlockBytes);
  for (std::size_t i = 0; i < experts.size_classes().size(); ++i) {
    pools.push_back(take(slots[i] * experts.size_classes()[i].slot_bytes, kDiskBlockBytes));
  }
  take(0, kHugePageBytes);
}

WeightSegment WeightSegment::create(const base::Instance& instance, const families::Model& model,
                                    const Budget& budget) {
  const WeightLayout layout(model.plan, ExpertTable(model.plan), budget.slots, budget.streamed);
  Segment segment = Segment::create(instance, SegmentKind::kWeights, layout.end);
  WeightHeader& header = header_of(segment);
  header.fingerprint = model.fingerprint;
  header.plan_hash = families::hash(model.plan);
  header.asked = budget.asked;
  header.memory_bytes = budget.total_bytes;
  header.grant = budget.compute;
  std::ranges::copy(budget.slots, header.slots.begin());
  std::ranges::copy(layout.group_numbers, group_numbers_in(segment, model.plan).begin());
  WeightSegment weights(std::move(segment), model);
  FileStamp* stamp = weights.stamps();
  for (const checkpoint::File& file : model.plan.files) {
    stamp->bytes = file.bytes;
    stamp->modified_ns = stamp->first_modified_ns = file.modified_ns;
    stamp->version = file.version;
    ++stamp;
  }
  header.layout_version = kLayoutVersion;
  return weights;
}

std::optional<std::string> WeightSegment::mismatch(const Segment& segment,
                                                   const families::Model& model) {
  const WeightHeader& header = header_of(segment);
  const std::uint64_t version = header.layout_version;
  if (version == 0) return "it was never finished";
  if (version != kLayoutVersion) {
    return fmt::format("it has layout {}, and this program has {}", version, kLayoutVersion);
  }
  if (header.fingerprint != model.fingerprint) return "it holds another checkpoint";
  if (header.plan_hash != families::hash(model.plan)) return "it follows another load plan";
  return std::nullopt;
}

WeightSegment::WeightSegment(Segment segment, const families::Model& model)
    : segment_(std::move(segment)),
      plan_(&model.plan),
      experts_(model.plan),
      layout_(model.plan, experts_, header().slots, groups_in(segment_, model.plan)) {}

std::optional<std::string> WeightSegment::objection(const base::Sizing& sizing) const {
  for (std::size_t i = 0; i < plan_->files.size(); ++i) {
    const checkpoint::File& file = plan_->files[i];
    const FileStamp& stamp = stamps()[i];
    if (file.bytes != stamp.bytes ||
        (file.modified_ns != stamp.modified_ns && file.modified_ns != stamp.first_modified_ns)) {
      return fmt::format("{} has changed", file.path.string());
    }
  }
  const auto setting = changed_setting(header().asked, sizing);
  if (!setting) return std::nullopt;
  return fmt::format("it was made with another {}", *setting);
}

std::optional<std::string> WeightSegment::find_other_file(const families::Model& model) const try {
  for (std::uint32_t i = 0; i < plan_->files.size(); ++i) {
    if (!verify(model, i, checkpoint::open_file(plan_->files[i])))
      return "it holds another checkpoint";
  }
  return std::nullopt;
} catch (const base::Error& error) {
  return error.what();
}

bool WeightSegment::verify(const families::Model& model, std::uint32_t index,
                           const checkpoint::File& file) const {
  FileStamp& stamp = stamps()[index];
  if (file.bytes != stamp.bytes) return false;
  const bool has_its_time = file.modified_ns == stamp.modified_ns;
  if (has_its_time && file.version == stamp.version) return true;
  // Before there is a digest, the time alone can tell a rename from a write.
  if (header().dense_ready ? families::read_file_digest(model, index, file) != stamp.digest
                           : !has_its_time) {
    return false;
  }
  stamp.modified_ns = file.modified_ns;
  stamp.version = file.version;
  return true;
}

void WeightSegment::record(const families::Digests& digests) const {
  header().identity = digests.identity();
  for (std::size_t i = 0; i < plan_->files.size(); ++i) stamps()[i].digest = digests.files()[i];
  std::ranges::copy(digests.experts(), expert_digests().begin());
}

std::span<std::uint64_t> WeightSegment::expert_digests() const {
  return {reinterpret_cast<std::uint64_t*>(at(layout_.expert_digests)), experts_.size()};
}

std::vector<checkpoint::File> WeightSegment::files() const {
  std::vector<checkpoint::File> files = plan_->files;
  for (std::size_t i = 0; i < files.size(); ++i) {
    files[i].bytes = stamps()[i].bytes;
    files[i].modified_ns = stamps()[i].modified_ns;
    files[i].version = stamps()[i].version;
  }
  return files;
}

std::span<std::atomic<float>> WeightSegment::heat() const {
  return {reinterpret_cast<std::atomic<float>*>(at(layout_.heat)), experts_.size()};
}

WeightHeader& WeightSegment::header() const { return header_of(segment_); }

Directory WeightSegment::directory() const {
  return Directory({reinterpret_cast<DirectoryEntry*>(at(layout_.directory)), experts_.size()});
}

std::span<std::atomic<std::uint64_t>> WeightSegment::bytes_read() const {
  return {reinterpret_cast<std::atomic<std::uint64_t>*>(at(layout_.file_counters)),
          plan_->files.size() + base::kMaxMirrors};
}

std::uint64_t WeightSegment::slot_offset(std::size_t size_class, std::uint32_t slot) const {
  return layout_.pools[size_class] + slot * experts_.size_classes()[size_class].slot_bytes;
}

std::byte* WeightSegment::room(const std::byte* place, std::uint64_t bytes) const {
  assert(place >= at(layout_.weights) && place + bytes <= at(layout_.end));
  segment_.populate(place - at(0), bytes);
  return at(place - at(0));
}

kernels::Matrix WeightSegment::part(ExpertId id, std::size_t part, Placement placement) const {
  assert(id < experts_.size() && part < experts_.parts(id).size());
  const families::StoredMatrix& stored = experts_.parts(id)[part];
  const std::size_t first = experts_.ranges_before(id, part);
  const std::byte* room =
      at(slot_offset(experts_.size_class(id), placement.slot) + experts_.range_offset(id, first));
  const std::byte* scales =
      room + widened_bytes(stored.range.bytes) + stored.scales.offset % kDiskBlockBytes;
  if (placement.repacked && kernels::suits_panels(stored.type, stored.rows))
    return stored.view_panels(room, scales);
  return stored.view(room + stored.range.offset % kDiskBlockBytes, scales);
}

kernels::Matrix WeightSegment::streamed_matrix(families::WeightId id, std::uint32_t slot) const {
  assert(layout_.streams(id) && slot < layout_.dense_slots);
  const families::StoredMatrix& stored = plan_->dense[id].stored;
  const std::byte* room = at(dense_slot_offset(slot) + layout_.dense[id]);
  return stored.view(
      room + stored.range.offset % kDiskBlockBytes,
      room + widened_bytes(stored.range.bytes) + stored.scales.offset % kDiskBlockBytes);
}

std::filesystem::path client_lock_path(const base::Instance& instance, ClientId client) {
  return instance.folder() / fmt::format("client-{}.lock", client);
}

}  // namespace larder::store
