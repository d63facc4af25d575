// Whether the loader is there, and what it says of itself. It is used, and calls back, only on the
// loop's thread.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "services/gateway/link/service_link.h"

namespace larder::gateway::link {

class LoaderClient {
 public:
  using OnStatus = std::function<void(const std::optional<wire::LoaderStatus>&)>;

  // It asks so often of its own accord, so that status() is fresh though nobody calls ask().
  LoaderClient(http::Loop& loop, std::string endpoint, std::chrono::milliseconds poll_every);

  // The last answer on the present connection. Empty while the loader is down or silent.
  const std::optional<wire::LoaderStatus>& status() const { return status_; }

  // Gives a status that is newer than this call, or none if the loader is down or stays silent.
  // Its layers take time to describe, and may be left out unless they are wanted.
  void ask(bool with_layers, OnStatus on_status);

 private:
  void receive(const wire::Message& message);
  void lose();
  void poll();
  void query();
  void settle(const std::optional<wire::LoaderStatus>& status);

  std::chrono::milliseconds poll_every_;
  std::optional<wire::LoaderStatus> status_;
  bool is_leaving_ = false;  // for a swap, through which its last answer holds
  bool wants_layers_ = false;
  std::vector<OnStatus> asked_;    // their query is under way
  std::vector<OnStatus> waiting_;  // for the next one
  http::Timer silence_;
  http::Timer next_poll_;
  ServiceLink link_;
};

}  // namespace larder::gateway::link
