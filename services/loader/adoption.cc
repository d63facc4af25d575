#include "services/loader/adoption.h"

#include <chrono>
#include <thread>

#include "shared/base/error.h"
#include "shared/base/file_lock.h"
#include "shared/base/log.h"

namespace larder::loader {
namespace {

// A client that is waiting for the right segment attaches for an instant to look.
bool in_use(const store::Segment& segment) {
  for (int look = 0; look < 20; ++look) {
    if (!segment.attached_elsewhere()) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(7));
  }
  return true;
}

}  // namespace

store::WeightSegment adopt_or_create(const base::Instance& instance, const families::Model& model,
                                     const base::BudgetOptions& options) {
  if (auto segment = store::Segment::attach(instance, store::SegmentKind::kWeights)) {
    auto reason = store::WeightSegment::mismatch(*segment, model);
    if (reason && in_use(*segment)) {
      base::fail("cannot use the weight segment, as {}, nor replace it while compute runs",
                 *reason);
    }
    if (!reason) {
      store::WeightSegment weights(std::move(*segment), model);
      reason = weights.objection();
      // Beside a running compute service, a file is checked when it is first read.
      if (!reason && !weights.segment().attached_elsewhere()) reason = weights.find_other_file();
      if (!reason) {
        base::log_info("adopted the weight segment");
        return weights;
      }
      if (in_use(weights.segment())) {
        base::log_warning(
            "keeping the weight segment although {}; to renew it, stop the instance and start it "
            "again",
            *reason);
        return weights;
      }
    }
    base::log_info("replacing the weight segment, as {}", *reason);
    store::Segment::remove(instance, store::SegmentKind::kWeights);
  }
  store::Segment::remove(instance, store::SegmentKind::kBookkeeping);
  const base::Host host = base::inspect_host();
  return store::WeightSegment::create(instance, model, store::plan_budget(model, options, host),
                                      host);
}

store::WeightStore adopt_books(const base::Instance& instance, store::WeightSegment weights,
                               const base::BudgetOptions& options) {
  auto books = store::Segment::attach(instance, store::SegmentKind::kBookkeeping);
  if (books && store::WeightStore::suits(*books, weights))
    return {std::move(weights), std::move(*books)};
  const store::Budget budget = weights.plan_budget(options);
  std::optional<base::FileLock> computes;
  if (books) {
    base::log_info("keeping the weights, and making their bookkeeping anew");
    store::WeightStore::retire_other(*books);
    computes = base::FileLock::wait_for(instance.lock_path("compute"));
  }
  return store::WeightStore::keep_books(instance, std::move(weights), budget);
}

}  // namespace larder::loader
