#include "services/loader/row_reader.h"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "kernels/reference/decode.h"

namespace larder::loader {
namespace {

using store::kDiskBlockBytes;

// A request that is being replaced may name any row.
families::StoredMatrix find_row(const families::RowTable& table, std::uint64_t row) {
  for (const families::StoredMatrix& shard : table.shards) {
    if (row < shard.rows) return shard.slice_rows(row, 1);
    row -= shard.rows;
  }
  return table.shards.front().slice_rows(0, 1);
}

}  // namespace

RowReader::RowReader(const store::WeightStore& weights, Drives& drives)
    : weights_(weights),
      drives_(drives),
      requests_(weights.row_exchanges()),
      reads_(requests_.empty() ? 0 : kQueueDepth),
      free_(reads_.size()) {
  for (const families::RowTable& table : weights.plan().tables)
    range_bytes_ = std::max(range_bytes_, store::widened_bytes(table.columns() * sizeof(float)));
  staging_ = drives.make_staging(2 * reads_.size() * range_bytes_);
  std::iota(free_.begin(), free_.end(), 0);
}

void RowReader::advance() {
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    const store::RowExchange exchange = weights_.row_exchange(i);
    Request& request = requests_[i];
    if (const auto serial = exchange.open_request(); serial != request.serial)
      request = {serial, serial ? exchange.row_count() : 0};
    while (request.started < request.rows && !free_.empty()) start(i, request);
  }
}

void RowReader::start(std::size_t exchange, Request& request) {
  // A buffer that a hung read may yet write would fail this one.
  const auto usable = std::ranges::find_if(free_, [this](std::size_t read) {
    return !drives_.may_be_written({buffer(read), 2 * range_bytes_});
  });
  if (usable != free_.end()) std::swap(*usable, free_.back());
  const std::size_t read = free_.back(), index = request.started++;
  free_.pop_back();
  const families::StoredMatrix stored =
      find_row(weights_.plan().tables[exchange / store::RowExchange::kPerTable],
               weights_.row_exchange(exchange).row(index));
  assert(store::widened_bytes(std::max(stored.range.bytes, stored.scales.bytes)) <= range_bytes_);
  reads_[read] = {exchange, *request.serial, index, stored, stored.scales.bytes > 0 ? 2 : 1};
  drives_.queue(stored.range, buffer(read), kFirstTag + 2 * read);
  if (stored.scales.bytes > 0)
    drives_.queue(stored.scales, buffer(read) + range_bytes_, kFirstTag + 2 * read + 1);
}

void RowReader::take(const Arrival& arrival) {
  const std::size_t index = (arrival.tag - kFirstTag) / 2;
  Read& read = reads_.at(index);
  assert(read.ranges_left > 0);
  store::RowExchange exchange = weights_.row_exchange(read.exchange);
  Request& request = requests_[read.exchange];
  const bool is_wanted = request.serial == read.serial;
  if (is_wanted && arrival.error_number) {
    exchange.fail({read.serial, static_cast<std::uint16_t>(arrival.file),
                   static_cast<std::uint16_t>(*arrival.error_number)});
  }
  if (--read.ranges_left > 0) return;
  free_.push_back(index);
  if (!is_wanted) return;
  const families::StoredMatrix& stored = read.stored;
  kernels::decode_row(
      stored.view(buffer(index) + stored.range.offset % kDiskBlockBytes,
                  buffer(index) + range_bytes_ + stored.scales.offset % kDiskBlockBytes),
      0, exchange.values(read.index));
  if (++request.finished < request.rows) return;
  exchange.finish(read.serial);
  weights_.header().arrivals.raise();
}

}  // namespace larder::loader
