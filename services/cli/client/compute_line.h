// A running instance, reached through its services' own sockets and not its gateway. The verb's
// main thread owns it.
#pragma once

#include <functional>

#include "shared/base/instance.h"
#include "shared/wire/socket.h"

namespace larder::cli {

class ComputeLine {
 public:
  explicit ComputeLine(base::Instance instance);

  const wire::ComputeStatus& at_start() const { return started_; }
  wire::ComputeStatus compute_status() const;
  wire::LoaderStatus loader_status() const;

  // Runs the request to its length, passing on each Progress and Token. Throws if it fails.
  void generate(const wire::Generate& request,
                const std::function<void(const wire::Message&)>& take);

 private:
  base::Instance instance_;
  wire::Client requests_;
  wire::ComputeStatus started_;
};

}  // namespace larder::cli
