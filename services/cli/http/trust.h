// Which HTTPS servers a request believes. By default, those whose names the system's authorities
// vouch for.
#pragma once

#include <string>

namespace larder::cli {

struct Trust {
  bool is_usual() const { return authorities.empty() && pinned_key.empty(); }

  // Sets the options of libcurl's easy handle.
  void apply_to(void* easy) const;

  std::string authorities;  // a PEM file of those to believe instead
  // A PEM file, read at each handshake. The server must hold this key, whatever its certificate
  // says.
  std::string pinned_key;
};

}  // namespace larder::cli
