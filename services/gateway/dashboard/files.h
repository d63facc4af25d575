// The files in page/ and the libraries that they use, which are built into the program. They hold
// no data, so they need no key.
#pragma once

#include "services/gateway/http/message.h"

namespace larder::gateway::dashboard {

bool has_file(std::string_view path);
std::unique_ptr<http::Reply> file_reply(std::string_view path);

}  // namespace larder::gateway::dashboard
