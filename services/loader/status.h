// What the loader tells a gateway of the weights and the drives.
#pragma once

#include "services/loader/drives.h"
#include "shared/store/weight_store.h"
#include "shared/wire/messages.h"

namespace larder::loader {

// With all that the segments and the drives know, and so without `io` and `experts_to_repack`, or
// any progress in loading the dense weights.
wire::LoaderStatus read_status(const store::WeightStore& weights, const Drives& drives,
                               const wire::StatusQuery& query);

}  // namespace larder::loader
