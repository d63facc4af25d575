// Estimates the speeds of decode and prefill from a model, its budget and the machine's limits.
#pragma once

#include "services/cli/planning/forecast.h"

namespace larder::cli {

// On the CPU, for one request with a warm cache, and without drafts. `vram_share` is of all
// experts, and counts only as more cache.
Speeds expect_speeds(const families::Model& model, const store::Budget& budget, double vram_share,
                     const Limits& limits);

// Likewise, over a whole prompt: its attention grows with depth, and each of its chunks reads the
// uncached experts again.
Speed expect_prefill(const families::Model& model, const store::Budget& budget, double vram_share,
                     const Limits& limits, std::uint32_t prompt_tokens);

}  // namespace larder::cli
