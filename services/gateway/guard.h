// Who may use the server. A web page can make a browser send requests to a loopback address, so
// there the Host and Origin headers must be this machine's, or allowed; elsewhere the API key
// protects it.
#pragma once

#include <string>
#include <vector>

#include "services/gateway/http/message.h"
#include "shared/base/tenant.h"

namespace larder::gateway {

struct Guard {
  bool loopback = true;
  std::vector<std::string> hosts;    // beside this machine's own names
  std::vector<std::string> origins;  // beside the server's own
  std::vector<base::Tenant> keys;    // their digests; empty: none is asked for
  bool isolates_keys = true;

  // Each throws a RequestError.
  void check_source(const http::Request& request) const;
  base::Tenant check_key(const http::Request& request) const;
  // Empty unless the request comes from an allowed page.
  http::Headers cors_headers(const http::Request& request) const;
};

}  // namespace larder::gateway
