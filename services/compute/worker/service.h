// An expert worker: it answers Joins and Jobs over TCP, from a weight segment that holds its share.
#pragma once

#include "shared/base/lifeline.h"
#include "shared/base/settings.h"

namespace larder::compute {

void serve_share(const base::Settings& settings, base::Lifeline& lifeline);

}  // namespace larder::compute
