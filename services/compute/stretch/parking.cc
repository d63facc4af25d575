#include "services/compute/stretch/parking.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace larder::compute {

void Parking::set_size(std::size_t rows, std::size_t chunk_rows) {
  rows_ = rows;
  chunk_rows_ = chunk_rows;
  records_.clear();
}

std::size_t Parking::lacking() const {
  return wanted() - std::min(wanted(), own_.size() / record_bytes_);
}

void Parking::borrow() {
  if (lacking() == 0) return give_back();
  may_have_loan_ = true;
  loan_.ask(lacking(), record_bytes_);
}

bool Parking::await(std::chrono::milliseconds patience) {
  if (lacking() > 0 && !loan_.wait(patience)) return false;
  std::vector<std::span<std::byte>> pieces = loan_.pieces();
  pieces.insert(pieces.begin(), own_);
  for (std::span<std::byte> piece : pieces) {
    for (; piece.size() >= record_bytes_ && records_.size() < wanted();
         piece = piece.subspan(record_bytes_))
      records_.push_back(piece.data());
  }
  assert(records_.size() == wanted());
  return true;
}

void Parking::give_back() {
  records_.clear();
  if (std::exchange(may_have_loan_, false)) loan_.give_back();
}

std::byte* Parking::record(std::size_t cut, std::size_t row) const {
  assert(row < records_.size());
  const std::size_t shift = cut % (chunks() + 1) * chunk_rows_;
  return records_[(row + records_.size() - shift) % records_.size()];
}

}  // namespace larder::compute
