// A place where experts are kept and run. Only the thread that runs the layer calls a tier.
#pragma once

#include <chrono>

#include "services/compute/experts/routing.h"
#include "services/compute/runtime/activations.h"
#include "services/compute/runtime/resources.h"
#include "services/compute/runtime/step.h"
#include "services/compute/runtime/stopwatch.h"

namespace larder::compute {

// Each assignment's expert on its row of the inputs, into the row of `results` at its place. The
// down matrices' biases are left to the caller.
struct ExpertTask {
  // Until look(patience) gives some experts.
  template <typename Look>
  std::span<const std::uint32_t> wait_for(Resources& resources, Look look) const {
    const Stopwatch stopwatch(resources.times.waiting_ns);
    for (;; step.check_in()) {
      if (const auto experts = look(Step::kCheckInEvery); !experts.empty()) return experts;
    }
  }

  const Step& step;
  const ops::Experts& op;
  const Routing& routing;
  store::Client::Lease& lease;  // has the experts that no other tier has taken
  const program::ExpertSpace& space;
  Activations& inputs;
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
