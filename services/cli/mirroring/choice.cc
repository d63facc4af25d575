#include "services/cli/mirroring/choice.h"

#include <algorithm>

#include "shared/base/units.h"
#include "shared/store/expert_table.h"

namespace larder::cli {

MirrorChoice choose_hottest(const families::Model& model, std::span<const float> heat,
                            std::uint64_t bytes) {
  using store::kDiskBlockBytes;
  const std::vector<checkpoint::File>& files = model.plan.files;
  const store::ExpertTable table(model.plan);
  MirrorChoice choice{mirror::Index(files.size())};
  std::uint64_t all_bytes = 0;
  for (const checkpoint::File& file : files) all_bytes += file.bytes;
  if (all_bytes <= bytes) {
    for (std::size_t i = 0; i < files.size(); ++i) choice.index[i].add({0, files[i].bytes});
    choice.experts = table.size();
    return choice;
  }

  struct Candidate {
    float heat;
    std::uint32_t number;  // within its layer
    store::ExpertId id;
  };
  std::vector<Candidate> candidates;
  for (std::size_t layer = 0; layer < model.plan.layers.size(); ++layer) {
    for (std::uint32_t number = 0; number < model.plan.layers[layer].experts.size(); ++number) {
      const store::ExpertId id = table.first_of_layer(layer) + number;
      candidates.push_back({id < heat.size() ? heat[id] : 0, number, id});
    }
  }
  std::ranges::stable_sort(
      candidates, {}, [](const Candidate& each) { return std::pair(-each.heat, each.number); });
  for (const Candidate& candidate : candidates) {
    const std::uint64_t needed = table.size_classes()[table.size_class(candidate.id)].slot_bytes;
    if (needed > bytes) continue;
    bytes -= needed;
    ++choice.experts;
    for (const checkpoint::FileRange& range : table.ranges(candidate.id)) {
      const std::uint64_t end = base::round_up(range.offset + range.bytes, kDiskBlockBytes);
      choice.index[range.file].add(
          {range.offset - range.offset % kDiskBlockBytes, std::min(end, files[range.file].bytes)});
    }
  }
  return choice;
}

}  // namespace larder::cli
