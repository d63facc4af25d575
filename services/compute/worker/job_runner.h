// Runs a Job through the very tier that its sender would have used. One thread uses it, for one job
// at a time.
#pragma once

#include <functional>

#include "services/compute/experts/ram_tier.h"

namespace larder::compute {

class JobRunner {
 public:
  // `model` is a share. `check_in` is called during waits for the disk.
  JobRunner(const families::Model& model, Cpu& cpu, store::Client& store,
            std::function<void()> check_in);

  std::uint64_t most_job_bytes() const;

  // The outputs last until the next call. Throws if the job does not fit, or a read fails.
  wire::FloatBytes run(const wire::Job& job);

 private:
  Rows checked_inputs(const wire::Job& job);

  Resources resources_;
  std::vector<const ops::Experts*> layers_;  // null where the share has no expert
  RamTier ram_;
  Routing routing_;
  Buffer<float> inputs_;
  Buffer<std::byte> workspace_;
  Step step_;
};

}  // namespace larder::compute
