// How the gateway is reached: by HTTP or by HTTPS, and what its own machine's clients read to find
// it.
#pragma once

#include <optional>
#include <string>

#include "services/gateway/http/transport.h"
#include "shared/base/listener.h"
#include "shared/tls/credentials.h"

namespace larder::gateway {

class Address {
 public:
  // Reads the certificate and its key, if `options` name them, by paths that begin at `directory`.
  // Throws if they will not do.
  Address(const base::Listener& listener, const base::ServerOptions& options,
          const std::filesystem::path& directory);

  void warn_if_keys_are_exposed() const;

  http::MakeTransport transports() const;

  // For the holder of the gateway's lock, before it accepts a connection.
  void publish(const base::Instance& instance) const;

 private:
  std::optional<tls::Credentials> credentials_;
  std::string url_;
  bool exposes_keys_;
};

}  // namespace larder::gateway
