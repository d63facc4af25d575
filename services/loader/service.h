// The loader service. The calling thread owns the socket, the drives and the expert cache.
#pragma once

#include "shared/swap/service.h"

namespace larder::loader {

// Owns the disks and the weight segment until it is stopped or swapped.
void serve(const swap::Process& process);

}  // namespace larder::loader
