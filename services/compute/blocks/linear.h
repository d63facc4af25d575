// Dense projections with their biases, on a GPU or on the thread pool. They start jobs, so a task
// of the pool must not call them.
#pragma once

#include <initializer_list>

#include "services/compute/runtime/workspace.h"

namespace larder::compute {

struct Projection {
  const families::Linear& linear;
  float* output;  // a row for each input
};

// Up to four dense matrices on the workspace's inputs, in one job.
void project(Workspace& workspace, std::initializer_list<Projection> projections);

// `inputs` become the workspace's.
inline void project_from(Workspace& workspace, const Rows& inputs, const families::Linear& linear,
                         float* output) {
  workspace.inputs.set(inputs);
  project(workspace, {{linear, output}});
}

}  // namespace larder::compute
