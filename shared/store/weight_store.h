// The weight segment together with its bookkeeping, as the loader and its clients use them. Its own
// members never change, so threads may share one; what they may write in the segments is up to each
// part's protocol.
#pragma once

#include <filesystem>
#include <optional>

#include "shared/store/bookkeeping.h"
#include "shared/store/loan_table.h"
#include "shared/store/row_exchange.h"
#include "shared/store/weight_segment.h"

namespace larder::store {

class WeightStore : public WeightSegment {
 public:
  // Makes both segments.
  static WeightStore create(const base::Instance& instance, const families::Model& model,
                            const Budget& budget, const base::Host& host = {});

  // Makes the bookkeeping anew, with every expert that the weight segment has. The caller holds the
  // loader's lock, and compute's too unless the weights are new.
  static WeightStore keep_books(const base::Instance& instance, WeightSegment weights,
                                const Budget& budget);

  // Whether this program can use that bookkeeping with these weights.
  static bool suits(const Segment& bookkeeping, const WeightSegment& weights);

  // Retires it if it is of another version than this program's.
  static void retire_other(const Segment& bookkeeping);

  // `bookkeeping` must suit.
  WeightStore(WeightSegment weights, Segment bookkeeping);

  bool is_retired() const;

  const Segment& bookkeeping() const { return bookkeeping_; }
  WeightHeader& header() const { return *reinterpret_cast<WeightHeader*>(in_books(books_.header)); }
  std::span<DirectoryEntry> directory_entries() const {
    return {reinterpret_cast<DirectoryEntry*>(in_books(books_.directory)), experts().size()};
  }
  Directory directory() const { return Directory(directory_entries()); }
  std::byte* loan_table() const { return in_books(books_.loan); }
  std::size_t row_exchanges() const { return books_.row_exchanges.size(); }
  RowExchange row_exchange(std::size_t index) const {
    return {in_books(books_.row_exchanges[index]), plan().tables[index / RowExchange::kPerTable]};
  }

  // Whether the present division was made for these settings, or for more threads or GPUs.
  bool is_allotted_for(const base::BudgetOptions& options) const;
  // The caller holds compute's lock, and has computed nothing yet.
  void allot(const Budget& budget) const;
  bool is_arena_settled() const { return header().settled_allotment == header().allotment; }

  // Until it has been measured, that of a slow drive.
  double disk_bytes_per_second() const {
    const double measured = header().disk_bytes_per_second;
    return measured > 0 ? measured : 5e8;
  }

  bool resident(ExpertId id) const {
    return directory().find(id).holds(experts().ranges(id).size());
  }

  kernels::Matrix part(ExpertId id, std::size_t part, Placement placement) const {
    return WeightSegment::part(id, part, placement.slot, placement.repacked);
  }

  // For the loader: makes the weight segment's directory say what the bookkeeping does. It must
  // follow an eviction or a move before the slot that was left is written.
  void record_place(ExpertId id) const;

 private:
  std::byte* in_books(std::uint64_t offset) const { return bookkeeping_.bytes().data() + offset; }

  Segment bookkeeping_;
  BookkeepingLayout books_;
};

// For a successor in a swap: the running instance's weights. Throws, saying why, unless they are
// this model's; and with `alone`, when the other service that uses the bookkeeping is to stay,
// unless that suits too.
WeightSegment join_weights(const base::Instance& instance, const families::Model& model,
                           bool alone);

// Held by a client for as long as it may have pins.
std::filesystem::path client_lock_path(const base::Instance& instance, ClientId client);

}  // namespace larder::store
