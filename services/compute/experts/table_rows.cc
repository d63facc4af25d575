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

// Since the early request, another step or another chunk of a stretch may have made its own.
bool has_asked(const RowExchange& exchange, const ops::View<std::uint64_t>& rows) {
  if (exchange.is_half_written() || exchange.row_count() != rows.count * rows.width) return false;
  for (std::size_t i = 0; i < exchange.row_count(); ++i) {
    if (exchange.row(i) != rows[i / rows.width][i % rows.width]) return false;
  }
  return true;
}

}  // namespace

void look_up(Resources& resources, const ops::LookUp& op, const Job& job) {
  RowExchange exchange = resources.store.weights().row_exchange(
      op.table * RowExchange::kPerTable + (job.step.use == store::Use::kDecode ? 0 : 1));
  const auto rows = job.frame.view<std::uint64_t>(op.rows);
  const Rows output = job.frame.view(op.output);
  assert(output.stride == output.width);
  for (std::size_t first = 0; first < rows.count; first += RowExchange::kMostTokens) {
    const std::size_t count = std::min(RowExchange::kMostTokens, rows.count - first);
    if (op.output.empty() || !has_asked(exchange, rows.part(first, count))) {
      exchange.begin_request();
      for (std::size_t i = 0; i < count * rows.width; ++i)
        exchange.set_row(i, rows[first + i / rows.width][i % rows.width]);
      exchange.end_request(count * rows.width);
      resources.store.wake_loader();
    }
    if (op.output.empty()) return;
    await_rows(resources, exchange, job.step);
    std::copy_n(exchange.values(0).data(), count * output.width, output[first]);
  }
}

}  // namespace larder::compute
