// Whether new requests would be served.
#pragma once

#include <optional>
#include <string>

#include "services/gateway/link/compute_client.h"

namespace larder::gateway {

// Why they would fail, or wait for a service that may never come; empty if they would not. A swap
// and a full queue are no faults. /health needs no key, so the words name no path.
std::string find_fault(const link::ComputeClient& compute,
                       const std::optional<wire::LoaderStatus>& loader);

}  // namespace larder::gateway
