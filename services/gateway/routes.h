// The table of routes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "services/gateway/api/route.h"
#include "services/gateway/generation/request_error.h"
#include "services/gateway/status.h"

namespace larder::gateway {

inline constexpr std::string_view kModelPath = "/v1/models/";
inline constexpr std::string_view kResponsePath = "/v1/responses/";

struct Route {
  std::string_view path;
  api::Prepare prepare = nullptr;  // none for a GET, which the loop answers itself
  Report report = nullptr;
  bool takes_media = false;
  api::Screen screen = nullptr;
  // These load no model. The first is a GET's. The second is a POST's, for the entry that its body
  // names as `model` or `name`, and runs on the worker's thread.
  std::string (*list)(const roster::Roster&) = nullptr;
  std::string (*show)(const roster::Entry&, const generation::Model* loaded) = nullptr;
  // Clients send one for each chunk of a document, all at once, so only their memory is limited.
  bool comes_in_bursts = false;

  bool takes_post() const { return prepare != nullptr || show != nullptr; }
};

// Clients differ on whether a base URL ends in /v1, so every route is served with and without.
std::optional<Route> find_route(const std::string& path);

// For a path that has no route.
generation::RequestError refuse_path(std::string_view path);

// As the protocol that the path belongs to words it.
std::string error_json(std::string_view path, const generation::RequestError& error);

}  // namespace larder::gateway
