#include "services/gateway/health.h"

#include <fmt/format.h>

#include <algorithm>

namespace larder::gateway {

std::string find_fault(const link::ComputeClient& compute,
                       const std::optional<wire::LoaderStatus>& loader) {
  if (!loader) return "the loader is not ready";
  if (!compute.up() && !compute.swapping()) {
    if (loader->dense_bytes_loaded >= loader->dense_bytes) return "compute is not ready";
    return fmt::format("the dense weights are loading, {}% so far",
                       100 * loader->dense_bytes_loaded / loader->dense_bytes);
  }
  if (!loader->drives.empty() && std::ranges::none_of(loader->drives, &wire::DriveStatus::is_on))
    return "neither the model's drive nor any mirror can be read";
  return {};
}

}  // namespace larder::gateway
