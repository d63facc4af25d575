#include "shared/store/bookkeeping.h"

#include "shared/store/loan_table.h"
#include "shared/store/row_exchange.h"

namespace larder::store {

// Raise it with any change to what the segment holds, or where.
std::uint64_t BookkeepingLayout::version() { return 2; }

BookkeepingLayout::BookkeepingLayout(const families::LoadPlan& plan, const ExpertTable& experts) {
  const auto take = [this](std::uint64_t bytes) {
    const std::uint64_t start = base::round_up(end, kCacheLineBytes);
    end = start + bytes;
    return start;
  };
  header = take(sizeof(WeightHeader));
  directory = take(experts.size() * sizeof(DirectoryEntry));
  loan = take(LoanTable::bytes(experts.size()));
  for (std::size_t i = 0; i < plan.tables.size() * RowExchange::kPerTable; ++i)
    row_exchanges.push_back(take(RowExchange::bytes(plan.tables[i / RowExchange::kPerTable])));
  end = base::round_up(end, kHugePageBytes);
}

}  // namespace larder::store
