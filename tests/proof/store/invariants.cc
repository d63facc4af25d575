#include "tests/proof/store/invariants.h"

#include <fmt/format.h>

#include <cstring>

#include "kernels/kernels.h"

namespace larder::proof {
namespace {

using store::ExpertId;

template <typename T>
T peek(const std::atomic<T>& word) {
  T value;
  std::memcpy(static_cast<void*>(&value), &word, sizeof value);
  return value;
}

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  return a.data() < b.data() + b.size() && b.data() < a.data() + a.size();
}

}  // namespace

Invariants::Invariants(const store::WeightStore& weights, std::string_view file)
    : weights_(weights),
      file_(file),
      entries_(weights.directory_entries()),
      promised_(entries_.size()) {}

store::Placement Invariants::placement(ExpertId id) const { return peek(entries_[id].placement); }
std::uint32_t Invariants::pins(ExpertId id) const { return peek(entries_[id].pins); }

const std::byte* Invariants::part_start(ExpertId id, std::size_t part) const {
  const store::ExpertTable& experts = weights_.experts();
  return weights_.at(weights_.slot_offset(experts.size_class(id), placement(id).slot) +
                     experts.range_offset(id, part));
}

bool Invariants::is_in_file(const kernels::Matrix& matrix,
                            const checkpoint::FileRange& range) const {
  kernels::Matrix stored = matrix;
  stored.data = reinterpret_cast<const std::byte*>(&file_[range.offset]);
  stored.layout = kernels::Layout::kRows;
  if (matrix.layout == stored.layout)
    return std::memcmp(matrix.data, stored.data, range.bytes) == 0;
  std::vector<std::byte> panels(range.bytes);
  kernels::select_kernels("").repack(stored, panels.data());
  return std::memcmp(matrix.data, panels.data(), range.bytes) == 0;
}

Invariants::Breach Invariants::check() {
  for (ExpertId id = 0; id < entries_.size(); ++id) {
    if (Breach breach = check_promises(id)) return breach;
    if (Breach breach = check_slot(id)) return breach;
    if (Breach breach = check_stored(id)) return breach;
  }
  return std::nullopt;
}

Invariants::Breach Invariants::check_promises(ExpertId id) {
  const std::size_t parts = weights_.experts().parts(id).size();
  const store::Placement now = placement(id);
  store::Placement unmarked = now;
  unmarked.evicting = false;
  for (store::ClientId client = 0; client < store::kMaxClients; ++client) {
    std::optional<std::uint32_t>& slot = promised_[id][client];
    if ((pins(id) >> client & 1) == 0) {
      slot.reset();
    } else if (slot && (!unmarked.holds(parts) || now.slot != *slot)) {
      return fmt::format("expert {} lost its slot while pinned", id);
    } else if (now.holds(parts)) {
      slot = now.slot;
    }
  }
  return std::nullopt;
}

Invariants::Breach Invariants::check_slot(ExpertId id) const {
  const store::Placement own = placement(id);
  if (!own.placed) return std::nullopt;
  const store::ExpertTable& experts = weights_.experts();
  if (own.slot >= weights_.header().slots[experts.size_class(id)]) {
    return fmt::format("expert {} lies outside its pool", id);
  }
  for (ExpertId other = 0; other < id; ++other) {
    if (placement(other).placed && placement(other).slot == own.slot &&
        experts.size_class(other) == experts.size_class(id)) {
      return fmt::format("slot {} has two owners, {} and {}", own.slot, other, id);
    }
  }
  for (std::size_t part = 0; part < experts.parts(id).size(); ++part) {
    const checkpoint::FileRange& range = experts.parts(id)[part].range;
    if ((own.ready_ranges >> part & 1) != 0 && !is_in_file(weights_.part(id, part, own), range)) {
      return fmt::format("expert {} is published with wrong bytes", id);
    }
  }
  return std::nullopt;
}

// A successor with other bookkeeping would believe it at any instant.
Invariants::Breach Invariants::check_stored(ExpertId id) const {
  const store::StoredExpert::Place stored = peek(weights_.stored_experts()[id].place);
  const auto parts = weights_.experts().parts(id);
  for (std::size_t part = 0; stored.is_whole != 0 && part < parts.size(); ++part) {
    const store::Placement place{.slot = stored.slot, .repacked = stored.is_repacked != 0};
    if (!is_in_file(weights_.part(id, part, place), parts[part].range))
      return fmt::format("expert {} is recorded with wrong bytes", id);
  }
  return std::nullopt;
}

Invariants::Breach Invariants::check_new_read(const loader::Read& read,
                                              std::span<const loader::Read> in_flight) const {
  for (const loader::Read& other : in_flight) {
    if (overlap(read.into, other.into)) return "two reads are in flight to one place";
  }
  for (ExpertId id = 0; id < entries_.size(); ++id) {
    const auto parts = weights_.experts().parts(id);
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if ((placement(id).ready_ranges >> part & 1) != 0 &&
          overlap(read.into,
                  {part_start(id, part), store::widened_bytes(parts[part].range.bytes)})) {
        return fmt::format("expert {} is loaded twice", id);
      }
    }
  }
  return std::nullopt;
}

Invariants::Breach Invariants::check_at_rest() const {
  for (ExpertId id = 0; id < entries_.size(); ++id) {
    if (pins(id) != 0) return fmt::format("expert {} has a leaked pin", id);
    if (placement(id).evicting) return fmt::format("expert {} has a leaked mark", id);
  }
  return std::nullopt;
}

}  // namespace larder::proof
