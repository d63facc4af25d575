// What a worker and its user must agree on.
#pragma once

#include "shared/store/weight_store.h"

namespace larder::store {

// Of the share's experts, their biases and how they are computed, and of nothing else: a worker
// serves any fine-tune that has left them alone. `model` is the whole, or is cut to that share,
// and its dense weights are ready.
std::uint64_t share_identity(const families::Model& model, const WeightStore& weights,
                             const base::Share& share);

}  // namespace larder::store
