#include "services/loader/status.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "services/loader/dense_loader.h"
#include "services/loader/fault.h"
#include "services/loader/repacker.h"

namespace larder::loader {
namespace {

wire::LayerStatus layer_status(const store::WeightStore& weights, std::size_t layer) {
  wire::LayerStatus status;
  for (std::size_t i = 0; i < weights.plan().layers[layer].experts.size(); ++i) {
    const store::ExpertId id = weights.experts().first_of_layer(layer) + i;
    status.tiers += weights.directory().in_vram(id) ? '2' : weights.resident(id) ? '1' : '0';
    status.heat +=
        static_cast<char>('0' + std::clamp(std::ilogb(weights.heat()[id].load()), -11, -2) + 11);
  }
  return status;
}

// For each file, and then for each mirror.
std::vector<wire::DriveStatus> drive_statuses(const store::WeightStore& weights,
                                              const Copies& copies) {
  std::vector<wire::DriveStatus> statuses;
  const auto add = [&](const std::string& path, const Copies::Drive& drive) {
    statuses.push_back({path, weights.bytes_read()[statuses.size()], drive.is_on, drive.reason,
                        static_cast<std::uint64_t>(drive.pace.bytes_per_second().value_or(0))});
  };
  for (const Copies::Copy& original : copies.originals().copies())
    add(original->place.file.path, copies.drives()[original->drive]);
  for (const Copies::Drive& drive : copies.drives().subspan(1)) add(drive.mirror, drive);
  return statuses;
}

wire::IntegrityStatus integrity_status(const store::WeightSegment& weights) {
  const std::span<const store::Checksum> entries = weights.checksums().entries();
  const auto is_known = [](const store::Checksum& each) {
    return each.sum != store::Checksum::kUnknown;
  };
  const store::WeightFacts& facts = weights.facts();
  return {entries.size(), static_cast<std::uint64_t>(std::ranges::count_if(entries, is_known)),
          facts.damaged_reads, facts.repairs, facts.scrubs};
}

}  // namespace

wire::LoaderStatus read_status(const store::WeightStore& weights, const Drives& drives,
                               const wire::StatusQuery& query) {
  const store::WeightHeader& header = weights.header();
  wire::LoaderStatus status{.pid = ::getpid(),

                            .dense_bytes = stored_dense_bytes(weights.plan()),
                            .memory_bytes = header.memory_bytes,
                            .experts_total = weights.experts().size(),
                            .hits = header.hits,
                            .misses = header.misses,
                            .prefetches_used = header.prefetches_used};
  status.prefetches_wasted =
      header.prefetches - std::min<std::uint64_t>(header.prefetches, status.prefetches_used);
  status.dense_bytes_loaded = weights.facts().dense_ready ? status.dense_bytes : 0;
  for (std::size_t i = 0; i < weights.experts().size_classes().size(); ++i) {
    const store::SizeClass& size = weights.experts().size_classes()[i];
    status.expert_slots += capacity(weights, i);
    status.expert_cache_bytes += header.slots[i] * size.slot_bytes;
  }
  for (store::ExpertId id = 0; id < status.experts_total; ++id) {
    status.experts_resident += weights.resident(id) ? 1 : 0;
    status.pins += weights.directory().pinned(id) ? 1 : 0;
  }
  for (std::size_t layer = 0; query.with_layers && layer < weights.plan().layers.size(); ++layer)
    status.layers.push_back(layer_status(weights, layer));
  status.drives = drive_statuses(weights, drives.copies());
  status.fault = find_fault(weights, drives);
  status.integrity = integrity_status(weights);
  for (const auto& counter : weights.bytes_read()) status.bytes_read += counter;
  return status;
}

}  // namespace larder::loader
