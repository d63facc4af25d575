// The routes that report on the services.
#pragma once

#include "services/gateway/generation/activity.h"
#include "services/gateway/generation/metrics.h"
#include "services/gateway/generation/model.h"
#include "services/gateway/http/message.h"
#include "services/gateway/link/compute_client.h"
#include "services/gateway/link/loader_client.h"
#include "shared/base/instance.h"

namespace larder::gateway {

// The references are to the gateway's members.
struct Observed {
  const base::Instance& instance;
  const generation::Model& model;
  link::ComputeClient& compute;
  const generation::Metrics& metrics;
  const generation::Activities& activities;
  std::size_t requests;
  bool is_draining;
  base::Tenant caller{};  // sees its own requests, and only the number of the others
};

using LoaderStatus = std::optional<wire::LoaderStatus>;
using Report = http::Part (*)(const Observed&, const LoaderStatus&);

// Once the loader has answered, and a swap that is under way has ended.
std::unique_ptr<http::Reply> report(Report make, const Observed& observed,
                                    link::LoaderClient& loader, const http::Task& wake);

http::Part status_report(const Observed& observed, const LoaderStatus& loader);
http::Part experts_report(const Observed& observed, const LoaderStatus& loader);

}  // namespace larder::gateway
