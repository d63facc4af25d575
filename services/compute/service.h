// The compute service. The calling thread owns the socket to the gateways and runs the engine.
#pragma once

#include "shared/swap/service.h"

namespace larder::compute {

// Answers the gateway's requests until it is stopped or swapped.
void serve(const swap::Process& process);

}  // namespace larder::compute
