// Rows of the n-gram tables, which the loader reads from disk.
#pragma once

#include "services/compute/runtime/backend.h"
#include "services/compute/runtime/resources.h"

namespace larder::compute {

// Without an output, it asks for the first rows and returns. With one, it waits for those, and
// then asks and waits for the rest.
void look_up(Resources& resources, const ops::LookUp& op, const Job& job);

}  // namespace larder::compute
