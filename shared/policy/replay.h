// Runs the loader's eviction policy over a routing trace, with no model and no I/O.
#pragma once

#include <cstdint>

#include "shared/policy/trace.h"

namespace larder::policy {

struct ReplayResult {
  std::uint64_t accesses = 0;
  std::uint64_t misses = 0;
};

// What the loader would miss on this routing, from a cold cache of at least one slot.
ReplayResult replay(const Trace& trace, std::uint64_t slots);

}  // namespace larder::policy
