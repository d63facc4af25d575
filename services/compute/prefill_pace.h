// Estimates when each prompt's prefill will end, and how much of it fits in a given time. That time
// has three parts, which are measured apart: attention, which grows with depth; waiting for the
// disk, which each chunk or stretch pays anew; and the rest, which is the same for every row. Only
// compute's main thread uses it.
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

  // The longest work that a kill may waste.
  static constexpr double kMostLostSeconds = 20;

  PrefillPace(const families::Model& model, const store::ComputeGrant& grant, std::size_t threads);

  // The prefill chunk, halved until it gets through a `share` of the layers within that time.
  std::size_t most_rows(std::size_t depth, double share) const;

  // `chunk` must stay as it is while it is under way.
  void begin(const Batch& chunk);
  void add(const Times& times, const Reach& reach);
  // For work that was done before, by a predecessor or for another request.
  void skip_to(const Reach& reach) { behind_ = work_before(reach); }
  // It never falls.
  double share_done() const { return behind_.rows / chunk_.rows; }

  // When no prompt is left: the next may find another cache, and another load on the machine.
  void forget() { done_ = {}; }

  // For each of the running requests that is in prefill, and does not pass the chunk. Empty until
  // something has been measured. `chunk` is the one that was begun, and it is under way.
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

  Work work_before(const Reach& reach) const;
  double seconds_for(const Work& work) const;

  families::MixerCost cost_;
  double dense_macs_ = 0, expert_macs_ = 0;  // of a row
  std::size_t chunk_rows_, stretch_rows_, threads_, workers_;
  std::size_t first_position_ = 0;
  Work chunk_, behind_;  // all of the one under way, and what it has done
  Times pending_;        // since it last got further
  Measured done_;        // earlier work counts for less and less
};

}  // namespace larder::compute
