#include "services/cli/benchmark/scaling.h"

#include <algorithm>
#include <cmath>

namespace larder::cli {
namespace {

// What twice the threads add to a barrier. It is an assumption: a few transfers of a cache line.
constexpr double kBarrierNsPerDoubling = 500;

}  // namespace

double serial_share(const wire::WorkTimes& times) {
  if (times.busy_ns <= times.waiting_ns) return 1;
  const double working_ns = times.busy_ns - times.waiting_ns;
  return std::max(1 - times.parallel_ns / working_ns, 0.0);
}

std::optional<double> barriers_per_layer(const wire::WorkTimes& times) {
  if (times.layers == 0) return std::nullopt;
  return static_cast<double>(times.layer_barriers) / times.layers;
}

std::vector<Prediction> predict(const wire::WorkTimes& times, std::uint32_t threads,
                                std::size_t tokens) {
  std::vector<Prediction> predictions;
  for (const std::uint32_t cores : {16, 64}) {
    if (threads == 1 || cores <= threads || times.busy_ns <= times.parallel_ns) continue;
    const double factor = static_cast<double>(cores) / threads;
    const double all_ns = times.busy_ns - times.parallel_ns + times.parallel_ns / factor +
                          times.barriers * kBarrierNsPerDoubling * std::log2(factor);
    predictions.push_back({cores, 1e9 * tokens / all_ns});
  }
  return predictions;
}

}  // namespace larder::cli
