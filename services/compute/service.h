// The compute service. The calling thread owns the socket to the gateways and runs the engine.
#pragma once

#include "shared/base/lifeline.h"
#include "shared/base/settings.h"

namespace larder::compute {

// Answers the gateway's requests until it is stopped or swapped.
void serve(const base::Settings& settings, base::Lifeline& lifeline);

}  // namespace larder::compute
