// The loader service. The calling thread owns the socket, the drives and the expert cache.
#pragma once

#include "shared/base/lifeline.h"
#include "shared/base/settings.h"

namespace larder::loader {

// Owns the disks and the weight segment until it is stopped.
void serve(const base::Settings& settings, base::Lifeline& lifeline);

}  // namespace larder::loader
