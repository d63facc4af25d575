#include "shared/store/weight_segment.h"

#include <algorithm>
#include <cassert>
#include <random>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/checkpoint/input_file.h"
#include "shared/store/dense_window.h"
#include "shared/store/storage_identity.h"

namespace larder::store {
namespace {

using Section = WeightLayout::Section;

constexpr std::uint64_t kFinished = 0x5354'4847'4945'5721;  // "!WEIGHTS"
constexpr std::uint64_t kFactsBytes = 4096;
static_assert(sizeof(WeightFacts) <= kFactsBytes);
static_assert(std::atomic<StoredExpert::Place>::is_always_lock_free);

struct Contents {
  std::atomic<std::uint64_t> finished;  // written after all that is constant
  SegmentLabel label;
  std::array<Section, 64> sections;
};

Contents& contents_of(const Segment& segment) {
  return *reinterpret_cast<Contents*>(segment.bytes().data());
}

template <typename Item>
std::span<Item> section(const Segment& segment, std::string_view name) {
  for (const Section& each : contents_of(segment).sections) {
    if (name == each.name.data())
      return {reinterpret_cast<Item*>(&segment.bytes()[each.offset]), each.bytes / sizeof(Item)};
  }
  base::fail("the weight segment has no section '{}'; restart the whole instance", name);
}

WeightFacts& facts_of(const Segment& segment) {
  return section<WeightFacts>(segment, "facts").front();
}

WeightLayout read_layout(const Segment& segment) {
  const WeightFacts& facts = facts_of(segment);
  WeightLayout layout;
  std::ranges::copy(section<std::uint32_t>(segment, "dense groups"),
                    std::back_inserter(layout.group_numbers));
  std::ranges::copy(section<std::uint64_t>(segment, "dense offsets"),
                    std::back_inserter(layout.dense));
  for (families::WeightId id = 0; const std::size_t number : layout.group_numbers) {
    layout.streamed.resize(std::max(layout.streamed.size(), number));
    if (number > 0) layout.streamed[number - 1].push_back(id);
    ++id;
  }
  layout.weights = facts.weights;
  layout.dense_window = facts.dense_window;
  layout.dense_slots = facts.dense_slots;
  layout.dense_slot_bytes = facts.dense_slot_bytes;
  layout.arena = facts.arena;
  return layout;
}

// Linux refuses a segment that is larger than RAM and swap space. With strict overcommit or a low
// kernel.shmmax it refuses smaller ones too, and the cache then cannot grow.
Segment reserve(const base::Instance& instance, std::uint64_t least, std::uint64_t most) {
  try {
    if (most > least) return Segment::create(instance, SegmentKind::kWeights, most);
  } catch (const base::Error& error) {
    base::log_warning("the expert cache cannot grow in place: {}", error.what());
  }
  return Segment::create(instance, SegmentKind::kWeights, least);
}

void list_checksums(const Segment& segment, std::span<const checkpoint::FileRange> ranges) {
  const std::span entries = section<Checksum>(segment, "checksums");
  assert(ranges.size() <= entries.size());
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    entries[i].file = ranges[i].file;
    entries[i].offset = ranges[i].offset;
    entries[i].bytes = ranges[i].bytes;
  }
  for (Section& each : contents_of(segment).sections) {
    if (std::string_view(each.name.data()) == "checksums")
      each.bytes = ranges.size() * sizeof(Checksum);
  }
}

}  // namespace

WeightLayout::WeightLayout(const families::LoadPlan& plan, const ExpertTable& experts,
                           std::vector<DenseGroup> groups)
    : streamed(std::move(groups)), group_numbers(plan.dense.size()), dense(plan.dense.size()) {
  std::uint64_t end = sizeof(Contents);
  const auto take = [&end](std::uint64_t bytes, std::uint64_t alignment) {
    const std::uint64_t start = base::round_up(end, alignment);
    end = start + bytes;
    return start;
  };
  const auto add = [&](std::string_view name, std::uint64_t bytes) {
    Section& added = sections.emplace_back(Section{{}, take(bytes, kCacheLineBytes), bytes});
    name.copy(added.name.data(), added.name.size() - 1);
  };
  std::uint64_t batches = 0;
  for (const families::DenseWeight& weight : plan.dense) batches += most_batches(weight);
  add("facts", kFactsBytes);
  add("file stamps", plan.files.size() * sizeof(FileStamp));
  add("bytes read", (plan.files.size() + base::kMaxMirrors) * sizeof(std::uint64_t));
  add("dense groups", plan.dense.size() * sizeof(std::uint32_t));
  add("dense offsets", plan.dense.size() * sizeof(std::uint64_t));
  add("dense sums", batches * sizeof(std::uint64_t));
  add("experts", experts.size() * sizeof(StoredExpert));
  add("expert digests", experts.size() * sizeof(std::uint64_t));
  add("heat", experts.size() * sizeof(float));
  // A batch has numbers and scales, and if it streams, pieces of both.
  add("checksums", (experts.all_ranges() + 4 * batches) * sizeof(Checksum));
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
  arena = take(0, kDiskBlockBytes);
}

WeightSegment WeightSegment::create(const base::Instance& instance, const families::Model& model,
                                    const Budget& budget, const base::Host& host) {
  const ExpertTable experts(model.plan);
  const WeightLayout layout(model.plan, experts, budget.streamed);
  const std::uint64_t arena_bytes = experts.arena_bytes(budget.slots);
  const std::uint64_t most_bytes = experts.arena_bytes(experts.slots_within(
      host.ram_bytes - std::min(host.ram_bytes, layout.arena + kHugePageBytes)));
  Segment segment = reserve(instance, layout.arena + arena_bytes, layout.arena + most_bytes);
  std::ranges::copy(layout.sections, contents_of(segment).sections.begin());
  std::ranges::copy(layout.group_numbers, section<std::uint32_t>(segment, "dense groups").begin());
  std::ranges::copy(layout.dense, section<std::uint64_t>(segment, "dense offsets").begin());
  list_checksums(segment, checked_ranges(model.plan, layout.streamed));
  WeightFacts& facts = facts_of(segment);
  std::random_device device;
  facts.fingerprint = model.fingerprint;
  facts.storage_identity = storage_identity(model.plan, experts);
  facts.token = std::uniform_int_distribution<std::uint64_t>()(device);
  facts.available_bytes = host.available_bytes;
  facts.weights = layout.weights;
  facts.dense_window = layout.dense_window;
  facts.dense_slots = layout.dense_slots;
  facts.dense_slot_bytes = layout.dense_slot_bytes;
  facts.arena = layout.arena;
  facts.arena_bytes = arena_bytes;
  facts.damage.clean_at_s = std::time(nullptr);
  facts.damage.found_at_s = facts.damage.clean_at_s - 2;
  WeightSegment weights(std::move(segment), model);
  for (auto stamp = weights.stamps().begin(); const checkpoint::File& file : model.plan.files) {
    stamp->bytes = file.bytes;
    stamp->modified_ns = stamp->first_modified_ns = file.modified_ns;
    stamp->version = file.version;
    ++stamp;
  }
  contents_of(weights.segment_).finished = kFinished;
  return weights;
}

std::optional<std::string> WeightSegment::mismatch(const Segment& segment,
                                                   const families::Model& model) {
  const std::uint64_t finished = contents_of(segment).finished;
  if (finished == 0) return "it was never finished";
  if (finished != kFinished) return "it is of another release";
  const WeightFacts& facts = facts_of(segment);
  if (facts.fingerprint != model.fingerprint) return "it holds another checkpoint";
  if (facts.storage_identity != storage_identity(model.plan, ExpertTable(model.plan)))
    return "it follows another load plan";
  return std::nullopt;
}

WeightSegment::WeightSegment(Segment segment, const families::Model& model)
    : segment_(std::move(segment)),
      model_(&model),
      experts_(model.plan),
      facts_(&facts_of(segment_)),
      stored_experts_(section<StoredExpert>(segment_, "experts")),
      heat_(section<std::atomic<float>>(segment_, "heat")),
      checksums_(section<Checksum>(segment_, "checksums")),
      layout_(read_layout(segment_)) {}

std::optional<std::string> WeightSegment::objection() const {
  for (std::size_t i = 0; i < plan().files.size(); ++i) {
    const checkpoint::File& file = plan().files[i];
    const FileStamp& stamp = stamps()[i];
    if (file.bytes != stamp.bytes ||
        (file.modified_ns != stamp.modified_ns && file.modified_ns != stamp.first_modified_ns)) {
      return fmt::format("{} has changed", file.path.string());
    }
  }
  return std::nullopt;
}

base::Host WeightSegment::host() const {
  base::Host host = base::inspect_host();
  host.available_bytes = facts().available_bytes;
  return host;
}

Budget WeightSegment::plan_budget(const base::BudgetOptions& options) const {
  Budget budget = store::plan_budget(model(), options, host(), layout_.streamed);
  if (end_of(budget.slots) > segment_.bytes().size()) {
    base::fail(
        "the expert cache cannot grow past {} in place; stop the instance and start it again",
        base::format_bytes(segment_.bytes().size() - layout_.arena));
  }
  return budget;
}

std::optional<std::string> WeightSegment::find_other_file() const try {
  for (std::uint32_t i = 0; i < plan().files.size(); ++i) {
    if (!verify(i, checkpoint::open_file(plan().files[i]))) return "it holds another checkpoint";
  }
  return std::nullopt;
} catch (const base::Error& error) {
  return error.what();
}

bool WeightSegment::verify(std::uint32_t index, const checkpoint::File& file) const {
  FileStamp& stamp = stamps()[index];
  if (file.bytes != stamp.bytes) return false;
  const bool has_its_time = file.modified_ns == stamp.modified_ns;
  if (has_its_time && file.version == stamp.version) return true;
  // Before there is a digest, the time alone can tell a rename from a write.
  if (facts().dense_ready ? families::read_file_digest(model(), index, file) != stamp.digest
                          : !has_its_time) {
    return false;
  }
  stamp.modified_ns = file.modified_ns;
  stamp.version = file.version;
  return true;
}

void WeightSegment::record(const families::Digests& digests) const {
  facts().identity = digests.identity();
  for (std::size_t i = 0; i < plan().files.size(); ++i) stamps()[i].digest = digests.files()[i];
  std::ranges::copy(digests.experts(), expert_digests().begin());
}

std::vector<checkpoint::File> WeightSegment::files() const {
  std::vector<checkpoint::File> files = plan().files;
  for (std::size_t i = 0; i < files.size(); ++i) {
    files[i].bytes = stamps()[i].bytes;
    files[i].modified_ns = stamps()[i].modified_ns;
    files[i].version = stamps()[i].version;
  }
  return files;
}

std::span<FileStamp> WeightSegment::stamps() const {
  return section<FileStamp>(segment_, "file stamps");
}

std::span<std::uint64_t> WeightSegment::expert_digests() const {
  return section<std::uint64_t>(segment_, "expert digests");
}

std::span<std::uint64_t> WeightSegment::dense_sums() const {
  return section<std::uint64_t>(segment_, "dense sums");
}

std::span<std::atomic<std::uint64_t>> WeightSegment::bytes_read() const {
  return section<std::atomic<std::uint64_t>>(segment_, "bytes read");
}

std::uint64_t WeightSegment::end_of(std::span<const std::uint32_t> slots) const {
  return base::round_up(layout_.arena + experts_.arena_bytes(slots), kHugePageBytes);
}

void WeightSegment::map_weights() const {
  segment_.map_pages(layout_.weights, layout_.arena + facts().arena_bytes,
                     std::chrono::milliseconds(500));
}

void WeightSegment::note_damage(std::int64_t clean_at_s, std::uint32_t steps) const {
  Damage& damage = facts().damage;
  if (damage.count == damage.forgotten || clean_at_s < damage.suspect_since_s)
    damage.suspect_since_s = clean_at_s;
  damage.found_at_s = std::time(nullptr);
  damage.count += steps;
}

std::byte* WeightSegment::room(const std::byte* place, std::uint64_t bytes) const {
  assert(place >= at(layout_.weights) && place + bytes <= at(segment_.bytes().size()));
  segment_.populate(place - at(0), bytes);
  return at(place - at(0));
}

const std::byte* WeightSegment::range_at(ExpertId id, std::size_t range, std::uint32_t slot) const {
  return at(slot_offset(experts_.size_class(id), slot) + experts_.range_offset(id, range) +
            experts_.ranges(id)[range].offset % kDiskBlockBytes);
}

std::uint64_t WeightSegment::repacked_sum(ExpertId id, std::size_t part, std::uint32_t slot,
                                          std::uint64_t earlier) const {
  const families::StoredMatrix& stored = experts_.parts(id)[part];
  const kernels::Matrix matrix = this->part(id, part, slot, true);
  const bool has_panels = matrix.layout == kernels::Layout::kPanels;
  const std::uint64_t bytes = has_panels
                                  ? matrix.rows * kernels::row_bytes(matrix.type, matrix.columns)
                                  : stored.range.bytes;
  const std::uint64_t sum = checksum_of({matrix.data, bytes}, earlier);
  if (has_panels && !kernels::info(matrix.type).scales_apart) return sum;
  return checksum_of({matrix.scales, stored.scales.bytes}, sum);
}

kernels::Matrix WeightSegment::part(ExpertId id, std::size_t part, std::uint32_t slot,
                                    bool repacked) const {
  assert(id < experts_.size() && part < experts_.parts(id).size());
  const families::StoredMatrix& stored = experts_.parts(id)[part];
  const std::size_t first = experts_.ranges_before(id, part);
  const std::byte* room =
      at(slot_offset(experts_.size_class(id), slot) + experts_.range_offset(id, first));
  const std::byte* scales =
      room + widened_bytes(stored.range.bytes) + stored.scales.offset % kDiskBlockBytes;
  if (repacked && kernels::suits_panels(stored.type, stored.rows))
    return stored.view_panels(room, scales);
  return stored.view(room + stored.range.offset % kDiskBlockBytes, scales);
}

kernels::Matrix WeightSegment::streamed_matrix(families::WeightId id, std::uint32_t slot) const {
  assert(layout_.streams(id) && slot < layout_.dense_slots);
  const families::StoredMatrix& stored = plan().dense[id].stored;
  const std::byte* room = at(dense_slot_offset(slot) + layout_.dense[id]);
  return stored.view(
      room + stored.range.offset % kDiskBlockBytes,
      room + widened_bytes(stored.range.bytes) + stored.scales.offset % kDiskBlockBytes);
}

}  // namespace larder::store
