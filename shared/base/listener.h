// Opens or inherits a listening TCP socket, which the Listener then owns.
#pragma once

#include <cstdint>
#include <string>

#include "shared/base/descriptor.h"

namespace larder::base {

// A listening TCP socket.
struct Listener {
  // At which a client on this machine reaches it.
  std::string url() const;

  Descriptor socket;
  int family = 0;
  std::string address;  // numeric
  std::uint16_t port = 0;
};

// Port 0 is any free port.
Listener listen_on(const std::string& host, std::uint16_t port);

// The number of a socket that an earlier process of the same service has left open.
inline constexpr const char* kListenerVariable = "LARDER_LISTENER";

// That socket, or the one that systemd or the supervisor passed, or else a new one.
Listener inherit_or_listen_on(const std::string& host, std::uint16_t port);

// Whether it is "localhost", or one of the numeric loopback addresses.
bool is_loopback(const std::string& address);

}  // namespace larder::base
