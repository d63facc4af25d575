// Adopts or creates the segments when a loader starts. The caller holds the loader's lock.
#pragma once

#include "shared/base/options.h"
#include "shared/store/weight_store.h"

namespace larder::loader {

// The instance's weight segment as it is, if it suits the model; otherwise a new one. One that is
// in use is never replaced: it is kept if it holds this model, or else this throws.
store::WeightSegment adopt_or_create(const base::Instance& instance, const families::Model& model,
                                     const base::BudgetOptions& options);

// With the bookkeeping that there is, if it suits. Otherwise this waits for compute to stop using
// that, and makes another.
store::WeightStore adopt_books(const base::Instance& instance, store::WeightSegment weights,
                               const base::BudgetOptions& options);

}  // namespace larder::loader
