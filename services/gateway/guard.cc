#include "services/gateway/guard.h"

#include <algorithm>
#include "services/gateway/generation/request_error.h"
#include "shared/base/listener.h"

namespace larder::gateway {
namespace {

using generation::RequestError;

// "[::1]:8080" gives "::1".
std::string host_name(const std::string& authority) {
  if (authority.starts_with('[')) return authority.substr(1, authority.find(']') - 1);
  return authority.substr(0, authority.find(':'));
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  if (http::lower_case(authorization.substr(0, kScheme.size())) != kScheme) return {};
  authorization.remove_prefix(kScheme.size());
  while (authorization.starts_with(' ')) authorization.remove_prefix(1);
  return authorization;
}

bool is_listed(const std::vector<std::string>& origins, std::string_view origin) {
  return std::ranges::count(origins, http::lower_case(origin)) + std::ranges::count(origins, "*") >
         0;
}

}  // namespace

void Guard::check_source(const http::Request& request) const {
  if (!loopback) return;
  const std::string authority = http::lower_case(request.header("host").value_or("localhost"));
  const std::string name = host_name(authority);
  if (std::ranges::count(hosts, name) == 0 && !base::is_loopback(name)) {
    throw RequestError(
        403, fmt::format("the Host '{:.80}' is not this machine, nor in allow-hosts", name));
  }
  const std::string origin = http::lower_case(request.header("origin").value_or(""));
  if (request.header("origin") && origin != "http://" + authority &&
      origin != "https://" + authority && !is_listed(origins, origin)) {
    throw RequestError(
        403, fmt::format("the Origin '{:.80}' is not this server, nor in allow-origins", origin));
  }
}

// Digests are compared, so the time taken tells nothing of a key.
base::Tenant Guard::check_key(const http::Request& request) const {
  if (keys.empty()) return {};
  const std::string_view offers[] = {request.header("x-api-key").value_or(""),
                                     bearer_token(request.header("authorization").value_or(""))};
  for (const std::string_view offered : offers) {
    const base::Tenant tenant = base::tenant_of(offered);
    if (std::ranges::count(keys, tenant) > 0) return isolates_keys ? tenant : base::Tenant{};
  }
  throw RequestError(
      401, "the API key is missing or wrong; send 'Authorization: Bearer KEY' or 'x-api-key: KEY'",
      "", "invalid_api_key");
}

http::Headers Guard::cors_headers(const http::Request& request) const {
  const auto origin = request.header("origin");
  if (!origin || !is_listed(origins, *origin)) return {};
  http::Headers headers{{"Access-Control-Allow-Origin", std::string(*origin)},
                        {"Vary", "Origin"},
                        {"Access-Control-Expose-Headers", "X-Request-Id, Request-Id, Retry-After"}};
  if (request.method != "OPTIONS") return headers;
  headers["Access-Control-Allow-Methods"] = "GET, HEAD, POST, DELETE";
  headers["Access-Control-Allow-Headers"] =
      request.header("access-control-request-headers").value_or("");
  headers["Access-Control-Max-Age"] = "600";
  return headers;
}

}  // namespace larder::gateway
