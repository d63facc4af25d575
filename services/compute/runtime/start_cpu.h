// Chooses and checks the kernels, and starts the thread pool, seated as topology.h says. The pool
// ticks the lifeline, which must outlive it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "services/compute/runtime/cpu.h"
#include "shared/base/lifeline.h"

namespace larder::compute {

// By default the best kernels present, and a thread for each core. Throws if the kernels fail their
// known-answer check.
Cpu start_cpu(const std::string& isa, std::optional<std::uint32_t> threads,
              base::Lifeline& lifeline);

}  // namespace larder::compute
