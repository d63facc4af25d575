// How compute or a worker comes to serve: as the first, after a crash, or as a swap's successor.
#pragma once

#include <functional>

#include "shared/store/client.h"
#include "shared/swap/predecessor.h"

namespace larder::compute {

// The instance's one client that may compute, with a budget that suits its settings.
struct Tenure {
  struct Arrival {
    const swap::Predecessor* predecessor = nullptr;
    bool replaces_loader = false;  // the same swap does
    bool is_restart = false;
    // Deletes what was saved since that Unix time, after damage to the weights.
    std::function<void(std::int64_t)> forget_since = [](std::int64_t) {};
  };

  // A successor throws before its turn if it cannot have these settings. After a crash streams are
  // waiting, so it goes on with the earlier ones.
  Tenure(const base::Instance& instance, const families::Model& model,
         const base::BudgetOptions& options, const Arrival& arrival);

  store::Client store;
  base::FileLock lock;
};

}  // namespace larder::compute
