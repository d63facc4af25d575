#include "services/cli/benchmark/bound.h"

#include <algorithm>

namespace larder::cli {

Bound find_bound(const families::Model& model, base::KvType kv_type, const Limits& limits,
                 const Case& work, const Measurement& measurement) {
  const Demand demand = find_demand(model, kv_type, work);
  const double bytes_per_use = demand.expert_bytes / measurement.seconds.size();
  const double memory_bytes =
      demand.memory_bytes + (measurement.hits + measurement.misses) * bytes_per_use;
  const double disk_seconds =
      limits.disk_bytes ? measurement.misses * bytes_per_use / *limits.disk_bytes : 0;
  using Need = std::pair<double, std::string_view>;
  const auto [seconds, cause] =
      std::max({Need{memory_bytes / limits.memory_bytes, "memory"},
                Need{demand.arithmetic_seconds(limits), "arithmetic"}, Need{disk_seconds, "disk"}});
  return {work.tokens / seconds, cause, memory_bytes / work.tokens};
}

}  // namespace larder::cli
