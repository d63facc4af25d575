// A record for each row of a stretch, in memory that outlives compute: first the sequence segment's
// own room, and then slots that the expert cache lends. Only compute's main thread changes it.
//
// The records form a block for each chunk, and one more. A chunk goes from one cut to the next into
// the block that the chunk before it has left, so its input stays whole until its output is.
#pragma once

#include <vector>

#include "shared/store/loan.h"

namespace larder::compute {

class Parking {
 public:
  Parking(std::span<std::byte> own, store::Loan& loan, std::size_t record_bytes)
      : own_(own), loan_(loan), record_bytes_(record_bytes) {}

  void set_size(std::size_t rows, std::size_t chunk_rows);
  // Asks for what the own room lacks. The records of an earlier loan are lost.
  void borrow();
  // True once the records can be used. It waits for the loader for up to `patience`.
  bool await(std::chrono::milliseconds patience);
  bool is_ready() const { return !records_.empty(); }
  std::uint64_t loan_id() const { return loan_.id(); }
  void give_back();

  std::size_t most_records() const {
    return own_.size() / record_bytes_ + loan_.most_records(record_bytes_);
  }
  std::size_t rows() const { return rows_; }
  std::size_t chunk_rows() const { return chunk_rows_; }
  std::size_t chunks() const { return (rows_ + chunk_rows_ - 1) / chunk_rows_; }

  std::byte* record(std::size_t cut, std::size_t row) const;
  // One of a chunk's worth that no row has while all are at the cut.
  std::byte* spare(std::size_t cut, std::size_t index) const {
    return record(cut, chunks() * chunk_rows_ + index);
  }

 private:
  std::size_t wanted() const { return (chunks() + 1) * chunk_rows_; }
  std::size_t lacking() const;

  std::span<std::byte> own_;
  store::Loan& loan_;
  std::size_t record_bytes_;
  std::size_t rows_ = 0, chunk_rows_ = 1;
  std::vector<std::byte*> records_;
  bool may_have_loan_ = true;  // a predecessor's, at first
};

}  // namespace larder::compute
