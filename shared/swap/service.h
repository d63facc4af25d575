// What the main functions of the services share.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "shared/base/lifeline.h"
#include "shared/base/settings.h"
#include "shared/swap/predecessor.h"
#include "shared/swap/swap_server.h"

namespace larder::swap {

// One process of a service, among those before and after it.
struct Process {
  bool is_restart() const { return !predecessor && instance.restarts(service) > 0; }

  const std::string& service;
  const base::Settings& settings;  // with what swaps have changed
  const base::Instance& instance;
  const Record& record;  // for a successor, the offer
  base::Lifeline& lifeline;
  std::optional<Predecessor>& predecessor;
  SwapServer& swaps;
};

// Reads the settings from the command line and the instance's record, starts logging and runs
// `serve`. An exception becomes a log line and the exit status. A service may die at any instant,
// so nothing but the saving of state may depend on its return.
int run_service(const std::string& service, int argc, char** argv,
                const std::function<void(const Process&)>& serve);

}  // namespace larder::swap
