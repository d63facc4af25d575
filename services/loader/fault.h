// Whether requests would fail for want of a read.
#pragma once

#include <string>

#include "services/loader/drives.h"
#include "shared/store/weight_store.h"

namespace larder::loader {

// Why, if some weight that is in no cache can be read from no copy; otherwise empty. The words name
// no path, since /health shows them to anyone.
std::string find_fault(const store::WeightStore& weights, const Drives& drives);

std::string fault_words(int error_number);

}  // namespace larder::loader
