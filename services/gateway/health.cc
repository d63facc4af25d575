#include "services/gateway/health.h"

#include <fmt/format.h>

namespace larder::gateway {

std::string find_fault(const link::ComputeClient& compute,
                       const std::optional<wire::LoaderStatus>& loader) {
  if (!loader) return "the loader is not ready";
  if (!compute.up() && !compute.swapping() && loader->fault.empty()) {
    if (loader->dense_bytes_loaded >= loader->dense_bytes) return "compute is not ready";
    return fmt::format("the dense weights are loading, {}% so far",
                       100 * loader->dense_bytes_loaded / loader->dense_bytes);
  }
  return loader->fault;
}

}  // namespace larder::gateway
