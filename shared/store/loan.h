// A loan of expert-cache slots, in which compute parks a long prompt's rows. The loader lends free
// slots first, and then those of the coldest experts.
//
// The loan belongs to the instance: it and its bytes outlast any process, until a client replaces
// it or gives it back. Each Client has a view of it, which changes nothing by being made or
// destroyed, and is used from the Client's thread. Only one process at a time may change the loan.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "shared/store/loan_table.h"
#include "shared/store/weight_store.h"
#include "shared/wire/socket.h"

namespace larder::store {

// How many of a pool's slots may be lent. The rest can stream a prefill, and decode beside it.
std::uint32_t lendable_slots(const SizeClass& size, std::uint32_t slots);

// Loan::most_records(), for a segment with these `slots` of each size.
std::size_t most_loan_records(std::span<const SizeClass> sizes,
                              std::span<const std::uint32_t> slots, std::size_t record_bytes);

class Loan {
 public:
  // All three must outlive it.
  Loan(const base::Instance& instance, const WeightStore& weights, wire::Client& loader);

  // What the loader can lend at most, in whole records of this size. None spans two slots.
  std::size_t most_records(std::size_t record_bytes) const;

  // Asks for room for so many records, at most most_records(), in place of any earlier loan. It
  // does not wait.
  void ask(std::size_t records, std::size_t record_bytes);

  // Waits up to `patience` for the loader. True once all that was asked for is lent.
  bool wait(std::chrono::milliseconds patience);

  // The lent slots, writable and 64-byte aligned, in an order that lasts as long as the loan, in
  // any process. They may be used until ask() or give_back(). Empty without a complete loan.
  std::vector<std::span<std::byte>> pieces();

  // Names the present, complete loan; 0 if there is none. It is drawn at random, so no other loan
  // of any weight segment has the same.
  std::uint64_t id() const;

  // Also withdraws what was asked for.
  void give_back();

 private:
  const base::Instance& instance_;
  const WeightStore& weights_;
  wire::Client& loader_;
  LoanTable table_;
  std::optional<Segment> writable_;  // a second mapping, from pieces() until give_back()
};

}  // namespace larder::store
