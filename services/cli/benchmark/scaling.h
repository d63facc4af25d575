// What compute's counters say of how a piece of work would go on more cores.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "shared/wire/messages.h"

namespace larder::cli {

// Of the time outside waits for the disk, the part in which only one thread had work.
double serial_share(const wire::WorkTimes& times);

// Empty for a model of one layer.
std::optional<double> barriers_per_layer(const wire::WorkTimes& times);

struct Prediction {
  std::uint32_t cores = 0;
  double tokens_per_second = 0;
};

// For 16 and 64 cores like these, where that is more than `threads`, by Amdahl's law: the waits for
// the disk and the serial time stay, and each barrier gets slower. It takes memory to keep up, so
// it is an upper bound. One thread tells nothing of what divides, and gives no prediction.
std::vector<Prediction> predict(const wire::WorkTimes& times, std::uint32_t threads,
                                std::size_t tokens);

}  // namespace larder::cli
