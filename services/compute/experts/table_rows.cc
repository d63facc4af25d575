#include "services/compute/experts/table_rows.h"

#include <algorithm>

#include "services/compute/runtime/stopwatch.h"

namespace larder::compute {
namespace {

using store::RowExchange;

void await_rows(Resources& resources, const RowExchange& exchange, const Step& step) {
  const Stopwatch stopwatch(resources.times.waiting_ns);
  store::Signal& arrivals = resources.store.weights().header().arrivals;
  for (std::uint32_t seen = arrivals.count(); !exchange.is_served(); seen = arrivals.count()) {
    arrivals.wait(seen, Step::kCheckInEvery);
    step.check_in();
  }
  if (const auto failure = exchange.failure())
    store::fail_to_read(resources.model.plan.files.at(failure->file), failure->error_number);
}

// Calls visit(place in the request, place among `rows`, row) for those that are read, and returns
// their number.
template <typename Visit>
std::size_t each_read(const ops::View<std::uint64_t>& rows, Visit visit) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < rows.count * rows.width; ++i) {
    if (const std::uint64_t row = rows[i / rows.width][i % rows.width]; row != ops::kNoRow)
      visit(count++, i, row);
  }
  return count;
}

// Since the early request, another step or another chunk of a stretch may have made its own.
bool has_asked(const RowExchange& exchange, const ops::View<std::uint64_t>& rows) {
  bool is_same = !exchange.is_half_written();
  const std::size_t count = each_read(rows, [&](std::size_t at, std::size_t, std::uint64_t row) {
    is_same &= exchange.row(at) == row;
  });
  return is_same && count == exchange.row_count();
}

}  // namespace

void look_up(Resources& resources, const ops::LookUp& op, const Job& job) {
  RowExchange exchange = resources.store.weights().row_exchange(
      op.table * RowExchange::kPerTable + (job.step.use == store::Use::kDecode ? 0 : 1));
  const auto rows = job.frame.view<std::uint64_t>(op.rows);
  const Rows output = job.frame.view(op.output);
  assert(output.stride == output.width);
  for (std::size_t first = 0; first < rows.count; first += RowExchange::kMostTokens) {
    const auto own = rows.part(first, std::min(RowExchange::kMostTokens, rows.count - first));
    const bool reads = each_read(own, [](auto...) {}) > 0;
    if (reads && (op.output.empty() || !has_asked(exchange, own))) {
      exchange.begin_request();
      exchange.end_request(each_read(
          own, [&](std::size_t at, std::size_t, std::uint64_t row) { exchange.set_row(at, row); }));
      resources.store.wake_loader();
    }
    if (op.output.empty()) return;
    if (reads) await_rows(resources, exchange, job.step);
    std::fill_n(output[first], own.count * output.width, 0.0F);
    each_read(own, [&](std::size_t at, std::size_t place, std::uint64_t) {
      std::ranges::copy(exchange.values(at), output[first] + place * exchange.values(at).size());
    });
  }
}

}  // namespace larder::compute
