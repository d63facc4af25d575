// The server that a verb talks to, and the model that it means there.
#pragma once

#include <string>
#include <string_view>

#include "services/cli/client/gateway_client.h"
#include "shared/base/command_line.h"
#include "shared/base/instance.h"

namespace larder::cli {

// What --url and --cacert say.
struct Target {
  // It must outlive the parsing of `command`.
  void add_options(base::Command& command, std::string_view url_help);

  // Of the URL if there is one, or else of the running `instance`.
  GatewayClient connect(const base::Instance& instance, const std::string& api_key) const;

  std::string url;
  std::string authorities;
};

// Believes the instance's own gateway, whatever its certificate says.
Trust trust_in(const base::Instance& instance);

// Has `gateway` use the model `wanted`, or if that is empty the only one that writes text, and
// waits until it is loaded. Throws if there is no such model, and lists the choices after
// `how_to_name`.
void use_chosen_model(GatewayClient& gateway, const std::string& wanted,
                      std::string_view how_to_name);

}  // namespace larder::cli
