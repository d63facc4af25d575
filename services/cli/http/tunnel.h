// A way to an HTTPS server for a program that cannot be told to trust it.
#pragma once

#include <string>

#include "services/cli/http/trust.h"

namespace larder::cli {

// Returns the URL of a loopback port whose connections reach `url` over TLS, byte for byte. A child
// serves it until this process ends, whatever program that has become. This must have one thread.
std::string open_tunnel(const std::string& url, const Trust& trust);

}  // namespace larder::cli
