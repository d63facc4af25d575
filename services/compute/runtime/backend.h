// What runs a program's stages. Only compute's main thread calls a back end.
#pragma once

#include "services/compute/runtime/step.h"
#include "shared/program/placement.h"
#include "shared/program/workspaces.h"

namespace larder::compute {

// The rows at hand: a step's, those of them that want logits, or one tile of either.
struct Job {
  ops::Frame frame;
  program::Limits limits;  // by which the workspaces were sized
  const Step& step;
  std::span<const std::uint32_t> step_rows;  // each row's number in the step
  bool has_routed_sum = false;  // an Experts op has its output, and runs only the shared experts
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const program::Device& device() const = 0;
  // Afterwards their results are in the frame's memory.
  virtual void run(std::span<const program::Stage> stages, const Job& job) = 0;
};

}  // namespace larder::compute
