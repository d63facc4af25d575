// HTTP requests through libcurl, for the hub and the gateway. A stop signal ends one at once.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "shared/base/error.h"

namespace larder::cli {

// No connection, or one that broke or stalled. Trying again may help.
class NetworkError : public base::Error {
 public:
  using Error::Error;
};

struct HttpRequest {
  std::string url;
  std::string token;  // sent as a bearer token, and only to the URL's own host and port
  std::string json;   // if not empty, the body of a POST
  std::uint64_t first_byte = 0;
  std::uint64_t end_byte = 0;           // zero: the file's end
  std::chrono::seconds max_silence{0};  // zero waits for ever
  bool use_proxy = true;                // the environment's, if it names one
  // If set, takes the pieces of a successful reply's body.
  std::function<void(long status, std::string_view piece)> on_body;
};

struct HttpReply {
  long status = 0;
  std::string body;              // unless on_body took it
  std::string link, rate_limit;  // the headers

  bool ok() const { return status >= 200 && status < 300; }
};

// Follows redirects. Throws a NetworkError, Stopped, or what on_body throws.
HttpReply fetch(const HttpRequest& request);

// For a URL's path. Slashes stay.
std::string escape_path(std::string_view path);

std::string without_trailing_slashes(std::string_view url);

}  // namespace larder::cli
