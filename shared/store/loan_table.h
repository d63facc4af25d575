// The loan's record in the bookkeeping: what a client has asked for, and the slots that the
// loader has lent for it. It takes no lock, so either may die between any two steps.
//
// Each request has an id of its own. The loader answers one id at a time, and the loan is complete
// while the id that it has granted is the one that is asked for. So a client ends a loan with one
// write, and terms that the loader read while they were being replaced go with an id that is dead.
#pragma once

#include <atomic>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace larder::store {

struct SlotId {
  std::uint32_t size_class = 0;
  std::uint32_t slot = 0;
};

struct LoanTerms {
  std::uint64_t records = 0;
  std::uint64_t record_bytes = 0;
};

// A view of shared memory, all zeros at first. One client at a time uses the client's side.
class LoanTable {
 public:
  static std::uint64_t bytes(std::size_t most_slots) {
    return sizeof(Head) + most_slots * sizeof(std::atomic<SlotId>);
  }

  explicit LoanTable(std::byte* start)
      : head_(reinterpret_cast<Head*>(start)),
        slots_(reinterpret_cast<std::atomic<SlotId>*>(start + sizeof(Head))) {}

  std::uint64_t asked() const { return head_->asked; }  // 0 if nothing is
  std::uint64_t answering() const { return head_->answering; }
  std::uint64_t granted() const { return head_->granted; }
  LoanTerms terms() const { return {head_->records, head_->record_bytes}; }

  std::vector<SlotId> slots() const {
    std::vector<SlotId> lent(head_->count);
    for (std::size_t i = 0; i < lent.size(); ++i) lent[i] = slots_[i];
    return lent;
  }

  // A client's side.
  void withdraw() { head_->asked = 0; }
  void ask(std::uint64_t id, LoanTerms terms) {
    assert(id != 0);
    withdraw();
    head_->records = terms.records;
    head_->record_bytes = terms.record_bytes;
    head_->asked = id;
  }

  // The loader's side. A slot is added only once the directory no longer names it.
  void answer(std::uint64_t id) {
    head_->count = 0;
    head_->answering = id;
  }
  void add(SlotId slot) {
    slots_[head_->count] = slot;
    ++head_->count;
  }
  void grant() { head_->granted = answering(); }

 private:
  struct Head {
    std::atomic<std::uint64_t> asked;
    std::atomic<std::uint64_t> records;
    std::atomic<std::uint64_t> record_bytes;
    std::atomic<std::uint64_t> answering;
    std::atomic<std::uint64_t> granted;
    std::atomic<std::uint64_t> count;
  };
  static_assert(std::atomic<SlotId>::is_always_lock_free);

  Head* head_;
  std::atomic<SlotId>* slots_;
};

}  // namespace larder::store
