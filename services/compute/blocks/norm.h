// RMS normalisation with a model's weights. It starts no job, so a task of the pool may call it.
#pragma once

#include "services/compute/runtime/workspace.h"

namespace larder::compute {

// One row of `width` channels. `output` may be `values`.
inline void normalise(const Workspace& workspace, const families::Norm& norm, const float* values,
                      std::size_t width, float* output) {
  const kernels::Matrix weights = workspace.store.dense(norm.weight);
  const std::size_t count = weights.rows * weights.columns, run = norm.run > 0 ? norm.run : count;
  for (std::size_t at = 0; at < width; at += run) {
    workspace.cpu.kernels.rms_norm(values + at, workspace.vector(norm.weight) + at % count, run,
                                   norm.epsilon, output + at);
  }
}

}  // namespace larder::compute
