#include "shared/policy/replay.h"

#include "shared/policy/eviction.h"

namespace larder::policy {

ReplayResult replay(const Trace& trace, std::uint64_t slots) {
  Eviction policy(std::vector(trace.layers, trace.experts));
  std::vector<bool> resident(std::size_t{trace.layers} * trace.experts);
  std::uint64_t free_slots = slots;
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
      if (free_slots > 0) {
        --free_slots;
      } else {
        const ExpertId victim = policy.victim(0, [](ExpertId) { return true; }).value();
        policy.remove(0, victim);
        resident[victim] = false;
      }
      policy.admit(0, id);
      resident[id] = true;
    }
  }
  return result;
}

}  // namespace larder::policy
