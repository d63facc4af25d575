#include "shared/policy/replay.h"

#include "shared/policy/eviction.h"

namespace larder::policy {

ReplayResult replay(const Trace& trace, std::uint64_t slots) {
  Eviction policy(std::vector(trace.layers, trace.experts));
  std::vector<bool> resident(std::size_t{trace.layers} * trace.experts);
  std::vector<ExpertId> residents;
  ReplayResult result;
  for (std::size_t step = 0; step < trace.routed.size(); ++step) {
    const std::uint32_t layer = step % trace.layers;
    std::vector<ExpertId> routed = trace.routed[step];
    for (ExpertId& id : routed) id += layer * trace.experts;
    policy.observe(layer, routed);
    result.accesses += routed.size();

    // A layer's experts are looked up together, and its hits are used first.
    std::erase_if(routed, [&](ExpertId id) { return resident[id]; });
    result.misses += routed.size();
    for (const ExpertId id : routed) {
      resident[id] = true;
      if (residents.size() < slots) {
        residents.push_back(id);
        continue;
      }
      ExpertId& slot = residents[policy.victim(residents, [](ExpertId) { return true; }).value()];
      resident[slot] = false;
      slot = id;
    }
  }
  return result;
}

}  // namespace larder::policy
