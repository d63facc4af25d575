// Short causal convolutions, and the last inputs that a sequence keeps for them.
#pragma once

#include <span>

#include "services/compute/runtime/step.h"
#include "services/compute/runtime/workspace.h"

namespace larder::compute {

// A token's predecessors lie in the step's earlier rows, or before those in its state, oldest
// first.
struct History {
  // Null before the start of the sequence.
  const float* before(std::size_t row, std::size_t back) const;
  // Fills in the state that follows the row, if it has one.
  void save(std::size_t row) const;

  std::span<const StepRow> rows;
  Rows inputs;
  const store::SlotPlace& slot;
};

// For one row, whose state it also fills in. All rows' inputs must stay as they are meanwhile.
void convolve(const Workspace& workspace, const families::Convolution& convolution,
              const Step& step, const Rows& inputs, std::size_t row, float* output);

// The same, plus the row's own input.
void convolve_and_add(const Workspace& workspace, const families::Convolution& convolution,
                      const Step& step, const Rows& inputs, std::size_t row, float* output);

}  // namespace larder::compute
