// Whether the loader is there, and what it says of itself. It is used, and calls back, only on the
// loop's thread.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "services/gateway/link/service_link.h"

namespace larder::gateway::link {

class LoaderClient {
 public:
  using OnStatus = std::function<void(const std::optional<wire::LoaderStatus>&)>;

  LoaderClient(http::Loop& loop, std::string endpoint);

  // It has answered on the present connection.
  bool up() const { return up_; }

  // Gives a status that is newer than this call, or none if the loader is down or stays silent.
  // Its layers take time to describe, and may be left out unless they are wanted.
  void ask(bool with_layers, OnStatus on_status);

 private:
  void query();
  void settle(const std::optional<wire::LoaderStatus>& status);

  bool up_ = false;
  bool wants_layers_ = false;
  std::vector<OnStatus> asked_;    // their query is under way
  std::vector<OnStatus> waiting_;  // for the next one
  http::Timer silence_;
  ServiceLink link_;
};

}  // namespace larder::gateway::link
