// The loader's side of the loan of slots: which request it answers, and what that still lacks. It
// takes up a dead loader's answer where that stopped. The expert cache owns it, finds the slots,
// and makes every call.
#pragma once

#include <cstdint>
#include <vector>

#include "shared/store/loan_table.h"
#include "shared/store/weight_store.h"

namespace larder::loader {

class Lender {
 public:
  explicit Lender(const store::WeightStore& weights);

  std::vector<store::SlotId> slots() const { return table_.slots(); }
  std::uint32_t lent(std::size_t size_class) const { return lent_[size_class]; }

  // Turns to the latest request, if there is a new one. Returns the slots that are then free.
  std::vector<store::SlotId> take_back();

  bool is_short() const { return terms_.records > 0; }
  bool can_use(std::size_t size_class) const;

  // The slot must be in no other use. The loan is granted with its last one.
  void lend(store::SlotId slot);

 private:
  void read_terms();
  void count(store::SlotId slot);
  void grant_if_complete();

  const store::WeightStore& weights_;
  store::LoanTable table_;
  std::uint64_t answering_;
  store::LoanTerms terms_;           // less the records that have room already
  std::vector<std::uint32_t> lent_;  // for each size class
};

}  // namespace larder::loader
