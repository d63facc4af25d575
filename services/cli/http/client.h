// HTTP requests through libcurl, for the hub and the gateway. A stop signal ends one at once.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "services/cli/http/trust.h"
#include "shared/base/error.h"

namespace larder::cli {

// No connection, or one that broke or stalled. Trying again may help.
class NetworkError : public base::Error {
 public:
  using Error::Error;
};

// The server is not one that the request's Trust believes.
class UntrustedServer : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

struct HttpRequest {
  std::string url;
  std::string token;  // sent as a bearer token, and only to the URL's own host and port
  std::string json;   // if not empty, the body of a POST
  std::uint64_t first_byte = 0;
  std::uint64_t end_byte = 0;           // zero: the file's end
  std::uint64_t file_bytes = 0;         // if known: a 200 of another length is a NetworkError
  std::chrono::seconds max_silence{0};  // zero waits for ever
  bool use_proxy = true;                // the environment's, if it names one
  Trust trust;
  // If set, takes the pieces of a successful reply's body.
  std::function<void(long status, std::string_view piece)> on_body;
};

struct HttpReply {
  long status = 0;
  std::string body;              // unless on_body took it
  std::string link, rate_limit;  // the headers
  bool from_elsewhere = false;   // a redirect led to another host, port or scheme

  bool ok() const { return status >= 200 && status < 300; }
};

// Runs several transfers at once on the calling thread, each on a connection of its own, and keeps
// the connections for later ones. It must outlive its transfers.
class HttpSession {
 public:
  HttpSession();
  HttpSession(const HttpSession&) = delete;
  HttpSession& operator=(const HttpSession&) = delete;
  ~HttpSession();

  // Passes on what has arrived. With `wait`, it first waits a moment for something to. Throws
  // Stopped.
  void run(bool wait);

  // Runs one request to its end. Throws Stopped, or what HttpTransfer::result does.
  HttpReply fetch(const HttpRequest& request);

 private:
  friend class HttpTransfer;
  void* multi_;  // libcurl's CURLM
};

// A request that advances whenever its session runs, and follows redirects. Destroying it cancels
// it.
class HttpTransfer {
 public:
  HttpTransfer(HttpSession& session, HttpRequest request);
  HttpTransfer(const HttpTransfer&) = delete;
  HttpTransfer& operator=(const HttpTransfer&) = delete;
  ~HttpTransfer();

  bool done() const;
  // Once, when it is done. Throws a NetworkError, or what on_body threw.
  HttpReply result();

  class Impl;

 private:
  std::unique_ptr<Impl> impl_;
};

// HttpSession::fetch, on a new connection.
HttpReply fetch(const HttpRequest& request);

// For a URL's path. Slashes stay.
std::string escape_path(std::string_view path);

// Undoes %XX.
std::string unescape(std::string_view text);

std::string without_trailing_slashes(std::string_view url);

}  // namespace larder::cli
