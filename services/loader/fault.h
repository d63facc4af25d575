// Whether requests would fail for want of a read.
#pragma once

#include <string>

#include "services/loader/copies.h"
#include "shared/store/weight_segment.h"

namespace larder::loader {

// Why, if a file cannot be read and holds weights that are in no cache and on no mirror; otherwise
// empty. The words name no path, since /health shows them to anyone.
std::string find_fault(const store::WeightSegment& weights, const Copies& copies);

}  // namespace larder::loader
