// Keeps the arena's memory at what compute has allotted. It takes memory on a thread of its own,
// since gigabytes take seconds that no request should wait for, and gives it back as the cache
// leaves it. The loader service owns it, and calls it on the cache's thread.
#pragma once

#include <cstdint>
#include <optional>
#include <thread>

#include "services/loader/expert_cache.h"

namespace larder::loader {

class ArenaKeeper {
 public:
  ArenaKeeper(const store::WeightStore& weights, ExpertCache& cache)
      : weights_(weights), cache_(cache) {}

  // Returns whether memory is still to be given back.
  bool advance();

 private:
  const store::WeightStore& weights_;
  ExpertCache& cache_;
  std::optional<std::uint32_t> allotment_;  // that it follows
  std::uint64_t wanted_end_ = 0;
  std::jthread grower_;  // once all has been given back
};

}  // namespace larder::loader
