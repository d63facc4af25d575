// What a model that does not generate has in place of an output matrix.
#pragma once

#include <optional>

#include "shared/families/parts/basic.h"
#include "shared/families/purpose.h"

namespace larder::families {

// The matrices take the final hidden state of the one row that a reranker pools, in this order.
struct Pooler {
  Pooling pooling = Pooling::kLast;
  std::optional<Linear> dense;  // under a tanh
  std::optional<Linear> score;
  std::optional<Linear> counter_score;  // is subtracted
  bool squashes = false;                // by a sigmoid
};

}  // namespace larder::families
