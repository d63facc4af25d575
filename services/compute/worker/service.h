// An expert worker: it answers Joins and Jobs over TCP, from a weight segment that holds its share.
#pragma once

#include "shared/swap/service.h"

namespace larder::compute {

void serve_share(const swap::Process& process);

}  // namespace larder::compute
