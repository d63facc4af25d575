// Serves compute's requests for the rows of tables that stay on disk. Reads land in its own memory,
// so one that comes late, or outlives the process, harms nothing. The expert cache owns it, and
// runs it on its thread.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "services/loader/drives.h"
#include "shared/store/weight_store.h"

namespace larder::loader {

class RowReader {
 public:
  RowReader(const store::WeightStore& weights, Drives& drives);

  static bool owns(const Arrival& arrival) { return arrival.tag >= kFirstTag; }
  void take(const Arrival& arrival);

  // Queues as many reads as it has room for. The caller submits them.
  void advance();
  bool is_idle() const { return free_.size() == reads_.size(); }

 private:
  static constexpr std::uint64_t kFirstTag = std::uint64_t{1} << 63;

  struct Request {
    std::optional<std::uint32_t> serial;
    std::size_t rows = 0;
    std::size_t started = 0;
    std::size_t finished = 0;
  };

  struct Read {
    std::size_t exchange = 0;
    std::uint32_t serial = 0;
    std::size_t index = 0;
    families::StoredMatrix stored;
    int ranges_left = 0;
  };

  std::byte* buffer(std::size_t read) const { return staging_ + 2 * read * range_bytes_; }
  void start(std::size_t exchange, Request& request);

  const store::WeightStore& weights_;
  Drives& drives_;
  std::uint64_t range_bytes_ = 0;  // a read has two: for its numbers, and for their scales
  std::byte* staging_ = nullptr;   // the drives own it
  std::vector<Request> requests_;  // for each exchange
  std::vector<Read> reads_;
  std::vector<std::size_t> free_;
};

}  // namespace larder::loader
