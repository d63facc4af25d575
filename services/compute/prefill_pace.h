// Estimates when each prompt's prefill will end. A chunk's time has three parts, which are measured
// apart: attention, which grows with depth; waiting for the disk, which each chunk pays anew; and
// the rest, which is the same for every row. Only compute's main thread uses it.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "services/compute/scheduler.h"
#include "shared/families/mixer_cost.h"

namespace larder::compute {

class PrefillPace {
 public:
  struct Times {
    double attention_s = 0;
    double waiting_s = 0;
    double rest_s = 0;
  };

  struct Estimate {
    Request* request = nullptr;
    double seconds = 0;  // if prefill has all of compute's time
  };

  PrefillPace(const families::Model& model, std::size_t chunk_rows);

  void begin(const Batch& chunk);
  void add_branch(const Times& times);

  // When no prompt is left: the next may find another cache, and another load on the machine.
  void forget() { done_ = {}; }

  // For each of the running requests that is in prefill. Empty until a layer has been measured.
  // `chunk` is the one that was begun, and it is under way.
  std::vector<Estimate> estimate(std::span<Request* const> running, const Batch& chunk) const;

 private:
  struct Work {
    double chunks = 0;
    double rows = 0;
    double attention_macs = 0;
  };

  struct Measured {
    Work work;
    Times times;
  };

  double seconds_for(const Work& work) const;

  families::MixerCost cost_;
  std::size_t layers_;
  std::vector<bool> ends_layer_;  // for each branch
  std::size_t chunk_rows_;
  Work chunk_;
  std::size_t branches_done_ = 0;  // of the chunk
  Times layer_;                    // of the one under way
  Measured done_;                  // earlier layers count for less and less
};

}  // namespace larder::compute
