// /health, and the routes that report on the services.
#pragma once

#include "services/gateway/generation/metrics.h"
#include "services/gateway/http/message.h"
#include "services/gateway/link/compute_client.h"
#include "services/gateway/link/loader_client.h"
#include "shared/base/instance.h"

namespace larder::gateway {

// All but the count are borrowed from the gateway.
struct Observed {
  const base::Instance& instance;
  const std::string& model_name;
  link::ComputeClient& compute;
  const generation::Metrics& metrics;
  std::size_t requests;
};

using LoaderStatus = std::optional<wire::LoaderStatus>;
using Report = http::Part (*)(const Observed&, const LoaderStatus&);

// Throws a RequestError, naming the service, unless both are up or compute is being swapped.
std::unique_ptr<http::Reply> report_health(const link::ComputeClient& compute,
                                           const link::LoaderClient& loader);

// Once the loader has answered, and a swap that is under way has ended.
std::unique_ptr<http::Reply> report(Report make, const Observed& observed,
                                    link::LoaderClient& loader, const http::Task& wake);

http::Part status_report(const Observed& observed, const LoaderStatus& loader);
http::Part experts_report(const Observed& observed, const LoaderStatus& loader);

}  // namespace larder::gateway
