// The gateway service. The calling thread runs its loop.
#pragma once

#include "shared/swap/service.h"

namespace larder::gateway {

// Answers HTTP until it is stopped, or has been swapped and has finished its requests.
void serve(const swap::Process& process);

}  // namespace larder::gateway
