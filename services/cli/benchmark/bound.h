// The speed that the machine's limits allow for a measured piece of work.
#pragma once

#include <string_view>

#include "services/cli/benchmark/limits.h"
#include "services/cli/benchmark/session.h"
#include "shared/families/model.h"

namespace larder::cli {

struct Bound {
  double tokens_per_second = 0;
  std::string_view cause;  // "memory", "arithmetic" or "disk"
  double memory_bytes_per_token = 0;
};

// Each of the three is taken to overlap wholly with the others, and only experts that were used
// count as read.
Bound find_bound(const families::Model& model, base::KvType kv_type, const Limits& limits,
                 const Case& work, const Measurement& measurement);

}  // namespace larder::cli
