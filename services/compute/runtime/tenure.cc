#include "services/compute/runtime/tenure.h"

#include <malloc.h>

#include "shared/base/error.h"
#include "shared/base/log.h"

namespace larder::compute {
namespace {

store::WeightSegment find_weights(const base::Instance& instance, const families::Model& model,
                                  const base::BudgetOptions& options,
                                  const Tenure::Arrival& arrival) {
  ::malloc_trim(0);
  if (arrival.predecessor == nullptr) return store::wait_for_weights(instance, model);
  store::WeightSegment weights = store::join_weights(instance, model, !arrival.replaces_loader);
  const store::Budget budget = weights.plan_budget(options);
  weights.segment().make_read_only(weights.layout().weights);
  weights.map_weights();
  arrival.predecessor->wait_for_turn(budget.compute.context);
  return weights;
}

}  // namespace

Tenure::Tenure(const base::Instance& instance, const families::Model& model,
               const base::BudgetOptions& options, const Arrival& arrival)
    : store(instance, find_weights(instance, model, options, arrival),
            arrival.predecessor != nullptr ? store::Client::OtherBooks::kAwait
                                           : store::Client::OtherBooks::kRetire),
      lock(base::FileLock::wait_for(instance.lock_path("compute"))) {
  store::Damage& damage = store.weights().facts().damage;
  // The instance may be stopped before a repair ends.
  if (damage.count % 2 != 0) arrival.forget_since(damage.suspect_since_s);
  store.await_repairs();
  if (damage.forgotten != store.damage()) arrival.forget_since(damage.suspect_since_s);
  damage.forgotten = store.damage();
  if (store.weights().is_retired()) base::fail("ending, as {}", store.why_outdated());
  try {
    store.allot(options);
  } catch (const base::Error& error) {
    if (!arrival.is_restart) throw;
    base::log_error("{}; going on with the earlier settings", error.what());
  }
}

}  // namespace larder::compute
