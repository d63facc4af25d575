// A place where experts are kept and run. Only the thread that runs the layer calls a tier.
#pragma once

#include <chrono>

#include "services/compute/experts/routing.h"
#include "services/compute/runtime/step.h"
#include "services/compute/runtime/workspace.h"

namespace larder::compute {

// Each pick's expert on its row of the workspace's inputs, into results[pick.place]. The down
// matrices' biases are left to the caller.
struct ExpertTask {
  static constexpr std::chrono::milliseconds kCheckInEvery{50};

  // Until look(patience) gives some experts.
  template <typename Look>
  std::span<const std::uint32_t> wait_for(Workspace& workspace, Look look) const {
    const Stopwatch stopwatch(workspace.times.waiting_ns);
    for (;; step.check_in()) {
      if (const auto experts = look(kCheckInEvery); !experts.empty()) return experts;
    }
  }

  const Step& step;
  std::uint32_t layer;
  const families::FeedForward& network;
  const Routing& routing;
  store::Client::Lease& lease;  // has the experts that no other tier has taken
  Rows results;
};

// All tiers start, and then all finish in turn, again and again until the lease is done.
class Tier {
 public:
  virtual ~Tier() = default;

  // Sets going whatever can run beside the CPU.
  virtual void start(const ExpertTask& task) = 0;

  // Its results are there afterwards. An expert that it could not run is back in the lease.
  virtual void finish(const ExpertTask& task) = 0;
};

}  // namespace larder::compute
