// HTTPS. OpenSSL writes to the socket itself, so the process must ignore SIGPIPE.
#pragma once

#include "services/gateway/http/transport.h"
#include "shared/tls/credentials.h"

namespace larder::gateway::http {

MakeTransport tls_transports(const tls::Credentials& credentials);

}  // namespace larder::gateway::http
