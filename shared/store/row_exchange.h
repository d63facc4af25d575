// Where compute asks for some rows of a table that stays on disk, and the loader puts them, as
// floats. The request stands in the segment, so a new loader finds it there. Only the compute
// service that owns the sequences asks, and it may replace a request at any time. Each side is one
// thread.
#pragma once

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "shared/families/load_plan.h"
#include "shared/store/read_failure.h"

namespace larder::store {

// A view: the weight segment owns the bytes.
class RowExchange {
 public:
  static constexpr std::size_t kMostTokens = 256;  // in one request
  static constexpr std::size_t kPerTable = 2;      // prefill's and decode's

  static std::uint64_t bytes(const families::RowTable& table) {
    return sizeof(Header) +
           kMostTokens * table.rows_per_token * (sizeof(Row) + table.columns() * sizeof(float));
  }

  RowExchange(std::byte* start, const families::RowTable& table)
      : header_(reinterpret_cast<Header*>(start)),
        rows_(reinterpret_cast<Row*>(header_ + 1), kMostTokens * table.rows_per_token),
        columns_(table.columns()) {}

  std::span<float> values(std::size_t index) const {
    assert(index < rows_.size());
    return {reinterpret_cast<float*>(rows_.data() + rows_.size()) + index * columns_, columns_};
  }

  // Compute's side.
  void begin_request() { header_->serial |= 1; }
  void set_row(std::size_t index, std::uint64_t row) {
    assert(index < rows_.size());
    rows_[index].store(row, std::memory_order_relaxed);
  }
  void end_request(std::uint32_t rows) {
    assert(rows <= rows_.size());
    header_->rows = rows;
    ++header_->serial;
  }
  bool is_half_written() const { return header_->serial % 2 != 0; }
  bool is_served() const { return header_->served == header_->serial; }
  // Once it is served.
  std::optional<ReadFailure> failure() const {
    const ReadFailure failure = header_->failure;
    return failure.serial == header_->serial ? std::optional(failure) : std::nullopt;
  }

  // The loader's side. What it writes for a request that was replaced, the next one overwrites.
  std::optional<std::uint32_t> open_request() const {
    const std::uint32_t serial = header_->serial;
    return serial % 2 == 0 && serial != header_->served ? std::optional(serial) : std::nullopt;
  }
  std::size_t row_count() const { return std::min<std::size_t>(header_->rows, rows_.size()); }
  std::uint64_t row(std::size_t index) const { return rows_[index]; }
  void fail(ReadFailure failure) { header_->failure = failure; }
  void finish(std::uint32_t serial) { header_->served = serial; }

 private:
  using Row = std::atomic<std::uint64_t>;

  struct alignas(64) Header {
    std::atomic<std::uint32_t> serial;  // odd while a request is being written
    std::atomic<std::uint32_t> served;
    std::atomic<std::uint32_t> rows;
    std::atomic<ReadFailure> failure;
  };

  Header* header_;
  std::span<Row> rows_;
  std::size_t columns_;
};

}  // namespace larder::store
