// Chooses and checks the kernels, and starts the thread pool. The pool ticks the lifeline, which
// must outlive it.
#pragma once

#include "services/compute/runtime/cpu.h"
#include "shared/base/lifeline.h"
#include "shared/base/settings.h"

namespace larder::compute {

// As `isa` and `threads` ask. Throws if the kernels fail their known-answer check.
Cpu start_cpu(const base::Settings& settings, base::Lifeline& lifeline);

}  // namespace larder::compute
