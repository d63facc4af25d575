// The routes that report on the services.
#pragma once

#include "services/gateway/http/message.h"
#include "services/gateway/models.h"
#include "shared/base/instance.h"

namespace larder::gateway {

// The references are to the gateway's members.
struct Observed {
  const base::Instance& instance;  // the gateway's
  const Models& models;
  std::optional<roster::Card> named;  // the model that is asked about, if one is named
  Served* served;                     // that one, or else the latest; null if it is not loaded
  std::size_t requests;
  bool is_draining;
  base::Tenant caller{};  // sees its own requests, and only the number of the others
};

using LoaderStatus = std::optional<wire::LoaderStatus>;
using Report = http::Part (*)(const Observed&, const LoaderStatus&);

// Once the loader has answered, and a swap that is under way has ended. `served` is the observed
// one.
std::unique_ptr<http::Reply> report(Report make, const Observed& observed,
                                    std::shared_ptr<Served> served, const http::Task& wake);

http::Part status_report(const Observed& observed, const LoaderStatus& loader);
http::Part experts_report(const Observed& observed, const LoaderStatus& loader);

}  // namespace larder::gateway
