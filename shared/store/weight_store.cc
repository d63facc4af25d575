#include "shared/store/weight_store.h"

#include <algorithm>

#include "shared/base/error.h"
#include "shared/store/tower_memory.h"

namespace larder::store {
namespace {

BookkeepingHead& head_of(const Segment& bookkeeping) {
  return *reinterpret_cast<BookkeepingHead*>(bookkeeping.bytes().data());
}

std::uint64_t tower_needs(const families::Model& model) {
  const TowerNeeds needs(model, 1);
  return needs.working_bytes + needs.weight_bytes;
}

}  // namespace

WeightStore WeightStore::create(const base::Instance& instance, const families::Model& model,
                                const Budget& budget, const base::Host& host) {
  return keep_books(instance, WeightSegment::create(instance, model, budget, host), budget);
}

WeightStore WeightStore::keep_books(const base::Instance& instance, WeightSegment weights,
                                    const Budget& budget) {
  Segment::remove(instance, SegmentKind::kBookkeeping);
  const BookkeepingLayout layout(weights.plan(), weights.experts());
  WeightStore store(std::move(weights),
                    Segment::create(instance, SegmentKind::kBookkeeping, layout.end));
  store.allot(budget);
  Directory directory = store.directory();
  for (ExpertId id = 0; id < store.experts().size(); ++id) {
    const StoredExpert::Place place = store.stored_experts()[id].place;
    if (place.is_whole != 0)
      directory.restore(id, place.slot, store.experts().ranges(id).size(), place.is_repacked != 0);
  }
  head_of(store.bookkeeping_).weights_token = store.facts().token;
  head_of(store.bookkeeping_).version = BookkeepingLayout::version();
  return store;
}

bool WeightStore::suits(const Segment& bookkeeping, const WeightSegment& weights) {
  const BookkeepingHead& head = head_of(bookkeeping);
  return head.version == BookkeepingLayout::version() &&
         head.weights_token == weights.facts().token;
}

void WeightStore::retire_other(const Segment& bookkeeping) {
  std::atomic<std::uint64_t>& version = head_of(bookkeeping).version;
  if (const std::uint64_t found = version; found != 0 && found != BookkeepingLayout::version())
    version = 0;
}

WeightStore::WeightStore(WeightSegment weights, Segment bookkeeping)
    : WeightSegment(std::move(weights)),
      bookkeeping_(std::move(bookkeeping)),
      books_(plan(), experts()) {}

bool WeightStore::is_retired() const { return head_of(bookkeeping_).version == 0; }

bool WeightStore::is_allotted_for(const base::BudgetOptions& options) const {
  const base::BudgetOptions& asked = header().asked;
  const base::BudgetOptions now = filled_in(options, base::inspect_host());
  return header().allotment % 2 == 0 && now.sizing == asked.sizing &&
         now.threads <= asked.threads && now.gpus <= asked.gpus &&
         now.saves_state == asked.saves_state && header().tower_needs == tower_needs(model());
}

void WeightStore::allot(const Budget& budget) const {
  WeightHeader& own = header();
  own.allotment |= 1;
  own.asked = budget.asked;
  own.memory_bytes = budget.total_bytes;
  own.tower_needs = tower_needs(model());
  own.grant = budget.compute;
  std::ranges::copy(budget.slots, own.slots.begin());
  own.usual_slots = own.slots_beside_towers = own.slots;
  std::ranges::copy(budget.slots_beside_towers, own.slots_beside_towers.begin());
  ++own.allotment;
}

void WeightStore::record_place(ExpertId id) const {
  Placement placement = directory().find(id);
  placement.evicting = false;
  stored_experts()[id].place = placement.holds(experts().ranges(id).size())
                                   ? StoredExpert::Place{placement.slot, 1, placement.repacked}
                                   : StoredExpert::Place{};
}

WeightSegment join_weights(const base::Instance& instance, const families::Model& model,
                           bool alone) {
  auto segment = Segment::attach(instance, SegmentKind::kWeights);
  if (const auto reason =
          segment ? WeightSegment::mismatch(*segment, model) : "it has been removed") {
    base::fail(
        "it cannot use the weight segment, as {}. To run it, stop the instance and start it again",
        *reason);
  }
  WeightSegment weights(std::move(*segment), model);
  if (const auto books = Segment::attach(instance, SegmentKind::kBookkeeping);
      alone && !(books && WeightStore::suits(*books, weights)))
    base::fail("it keeps its books in another layout; `larder upgrade` replaces all the services");
  return weights;
}

std::filesystem::path client_lock_path(const base::Instance& instance, ClientId client) {
  return instance.folder() / fmt::format("client-{}.lock", client);
}

}  // namespace larder::store
