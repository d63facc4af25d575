#include "services/loader/fault.h"

#include <algorithm>

namespace larder::loader {
namespace {

bool is_needed(std::uint32_t file, const store::WeightStore& weights, const Copies& copies) {
  const policy::Clock::time_point now = policy::Clock::now();
  const auto lies_only_there = [&](const checkpoint::FileRange& range) {
    return range.file == file && range.bytes > 0 &&
           copies.choose(file, {range.offset, range.offset + range.bytes}, now)->is_original;
  };
  for (store::ExpertId id = 0; id < weights.experts().size(); ++id) {
    if (!weights.resident(id) && !weights.directory().in_vram(id) &&
        std::ranges::any_of(weights.experts().ranges(id), lies_only_there)) {
      return true;
    }
  }
  for (families::WeightId id = 0; id < weights.plan().dense.size(); ++id) {
    const families::StoredMatrix& stored = weights.plan().dense[id].stored;
    if (weights.layout().streams(id) &&
        (stored.range.file == file || (stored.scales.bytes > 0 && stored.scales.file == file))) {
      return true;
    }
  }
  for (const families::RowTable& table : weights.plan().tables) {
    for (const families::StoredMatrix& shard : table.shards) {
      if (lies_only_there(shard.range) || lies_only_there(shard.scales)) return true;
    }
  }
  return false;
}

}  // namespace

std::string fault_words(int error_number) {
  return store::read_error({"a file of the model"}, error_number);
}

std::string find_fault(const store::WeightStore& weights, const Drives& drives) {
  const Copies& copies = drives.copies();
  for (std::uint32_t file = 0; file < weights.plan().files.size(); ++file) {
    const std::optional<int> fault = copies.originals().fault(file);
    if (fault && is_needed(file, weights, copies)) return fault_words(*fault);
  }
  return drives.failed().empty() ? "" : fault_words(drives.failed().begin()->second);
}

}  // namespace larder::loader
