#include "shared/store/loan.h"

#include <algorithm>
#include <cassert>
#include <random>

#include "shared/base/error.h"

namespace larder::store {
namespace {

// A pool keeps a quarter of its slots, or as many as hold these bytes, but never fewer than four.
constexpr std::uint64_t kKeptDivisor = 4;
constexpr std::uint64_t kKeptBytes = 256 * base::kMiB;
constexpr std::uint64_t kLeastKeptSlots = 4;

std::uint64_t draw_loan_id() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(1)(device);
}

}  // namespace

std::uint32_t lendable_slots(const SizeClass& size, std::uint32_t slots) {
  const std::uint64_t usable = std::min(slots, size.experts);
  const std::uint64_t kept =
      std::max(kLeastKeptSlots, std::min(usable / kKeptDivisor, kKeptBytes / size.slot_bytes));
  return usable - std::min(usable, kept);
}

std::size_t most_loan_records(std::span<const SizeClass> sizes,
                              std::span<const std::uint32_t> slots, std::size_t record_bytes) {
  assert(record_bytes > 0 && slots.size() >= sizes.size());
  std::size_t records = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i)
    records += lendable_slots(sizes[i], slots[i]) * (sizes[i].slot_bytes / record_bytes);
  return records;
}

Loan::Loan(const base::Instance& instance, const WeightStore& weights, wire::Client& loader)
    : instance_(instance), weights_(weights), loader_(loader), table_(weights.loan_table()) {}

std::size_t Loan::most_records(std::size_t record_bytes) const {
  return most_loan_records(weights_.experts().size_classes(), weights_.header().slots,
                           record_bytes);
}

void Loan::ask(std::size_t records, std::size_t record_bytes) {
  assert(records <= most_records(record_bytes));
  table_.ask(draw_loan_id(), {records, record_bytes});
  loader_.send(wire::Wake{});
}

bool Loan::wait(std::chrono::milliseconds patience) {
  using Clock = std::chrono::steady_clock;
  Signal& arrivals = weights_.header().arrivals;
  for (const auto end = Clock::now() + patience; table_.asked() != 0;) {
    const std::uint32_t seen = arrivals.count();
    if (id() != 0) return true;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now());
    if (left.count() <= 0) break;
    arrivals.wait(seen, left);
  }
  return false;
}

std::vector<std::span<std::byte>> Loan::pieces() {
  if (id() == 0) return {};
  if (!writable_) {
    auto segment = Segment::attach(instance_, SegmentKind::kWeights);
    if (!segment || segment->id() != weights_.segment().id()) {
      base::fail("the weight segment of instance {} was removed; restart the whole instance",
                 instance_.name());
    }
    writable_ = std::move(segment);
  }
  std::vector<std::span<std::byte>> lent;
  for (const auto [size_class, slot] : table_.slots()) {
    lent.push_back(
        writable_->bytes().subspan(weights_.slot_offset(size_class, slot),
                                   weights_.experts().size_classes()[size_class].slot_bytes));
  }
  return lent;
}

std::uint64_t Loan::id() const {
  const std::uint64_t asked = table_.asked();
  return asked == table_.granted() ? asked : 0;
}

void Loan::give_back() {
  writable_.reset();
  if (table_.asked() == 0) return;
  table_.withdraw();
  loader_.send(wire::Wake{});
}

}  // namespace larder::store
