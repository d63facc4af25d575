// The choice of one row's keys, divided between the threads.
#pragma once

#include "services/compute/runtime/thread_pool.h"

namespace larder::compute {

// As kernels::reference::select_highest. It starts jobs, if there are enough scores to pay.
void select_highest(ThreadPool& threads, std::span<const float> scores,
                    std::span<std::uint32_t> selected);

}  // namespace larder::compute
