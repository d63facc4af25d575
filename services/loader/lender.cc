#include "services/loader/lender.h"

#include <algorithm>
#include <cassert>

#include "shared/store/loan.h"

namespace larder::loader {

Lender::Lender(const store::WeightStore& weights)
    : weights_(weights), table_(weights.loan_table()), answering_(table_.answering()) {
  read_terms();
  for (const store::SlotId slot : slots()) count(slot);
  grant_if_complete();
}

std::vector<store::SlotId> Lender::take_back() {
  const std::uint64_t asked = table_.asked();
  if (asked == answering_) return {};
  std::vector<store::SlotId> freed = slots();
  answering_ = asked;
  table_.answer(asked);
  read_terms();
  grant_if_complete();
  return freed;
}

bool Lender::can_use(std::size_t size_class) const {
  const store::SizeClass& size = weights_.experts().size_classes()[size_class];
  return is_short() && size.slot_bytes >= terms_.record_bytes &&
         lent_[size_class] < store::lendable_slots(size, weights_.header().slots[size_class]);
}

void Lender::lend(store::SlotId slot) {
  assert(can_use(slot.size_class));
  table_.add(slot);
  count(slot);
  grant_if_complete();
}

void Lender::read_terms() {
  terms_ = answering_ == 0 ? store::LoanTerms{} : table_.terms();
  lent_.assign(weights_.experts().size_classes().size(), 0);
}

void Lender::count(store::SlotId slot) {
  ++lent_[slot.size_class];
  if (!is_short()) return;
  const std::uint64_t slot_bytes = weights_.experts().size_classes()[slot.size_class].slot_bytes;
  terms_.records -= std::min(terms_.records, slot_bytes / terms_.record_bytes);
}

void Lender::grant_if_complete() {
  if (is_short() || answering_ == 0) return;
  table_.grant();
  weights_.header().arrivals.raise();
}

}  // namespace larder::loader
