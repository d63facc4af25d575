// One forward pass's tokens, from any number of sequences.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/ops/frame.h"
#include "services/compute/runtime/buffer.h"
#include "shared/store/client.h"

namespace larder::compute {

using ops::StepRow;

struct Step {
  static constexpr std::chrono::milliseconds kCheckInEvery{50};

  std::vector<StepRow> rows;
  store::Use use = store::Use::kDecode;
  bool prefetches = false;
  // Called while waiting for the disk, and within long work. It throws to give the step up, which
  // is safe: a step writes only positions and states that its sequences do not hold yet.
  std::function<void()> check_in;
};

}  // namespace larder::compute
