// One branch off the residual stream: a token mixer or a feed-forward network. Blocks share the
// workspace's buffers, so compute's main thread runs them one at a time, and each hands its own
// jobs to the thread pool.
#pragma once

#include "services/compute/runtime/buffer.h"
#include "services/compute/runtime/step.h"

namespace larder::compute {

class Block {
 public:
  virtual ~Block() = default;

  // Takes the workspace's inputs, and fills a row of `output` for each.
  virtual void run(const Step& step, const Rows& output) = 0;
};

}  // namespace larder::compute
