// Logs the requests that are turned away. An error's message may quote the request, so it is left
// out. Only the loop's thread may use it.
#pragma once

#include <chrono>
#include <cstddef>

#include "services/gateway/generation/request_error.h"
#include "services/gateway/http/loop.h"
#include "services/gateway/http/message.h"

namespace larder::gateway {

class RefusalLog {
 public:
  // Anyone who can connect can be refused. Past this many in a period, refusals are only counted.
  static constexpr std::size_t kMostLines = 20;
  static constexpr std::chrono::seconds kPeriod{10};

  explicit RefusalLog(http::Loop& loop) : period_(loop) {}

  void add(const http::Request& request, const generation::RequestError& error);

 private:
  void end_period();

  std::size_t refusals_ = 0;  // in this period
  http::Timer period_;
};

}  // namespace larder::gateway
