#include "services/compute/pooled_rows.h"

#include <algorithm>
#include <cassert>
#include <functional>

namespace larder::compute {

using families::Pooling;

PooledRows::PooledRows(Pooling pooling, std::size_t first, std::size_t tokens)
    : pooling_(pooling),
      first_(pooling == Pooling::kLast ? tokens - 1 : std::min(first, tokens - 1)),
      next_(first_),
      end_(pooling == Pooling::kFirst ? first_ + 1 : tokens) {
  assert(tokens > 0);
}

void PooledRows::take(std::size_t position, std::span<const float> row) {
  assert(position == next_ && position < end_);
  ++next_;
  if (position == first_) {
    result_.assign(row.begin(), row.end());
  } else if (pooling_ == Pooling::kMax) {
    std::ranges::transform(result_, row, result_.begin(), std::ranges::max);
  } else {
    std::ranges::transform(result_, row, result_.begin(), std::plus());
  }
}

std::vector<float> PooledRows::finish() {
  assert(next_ == end_);
  if (pooling_ == Pooling::kMean) {
    for (float& sum : result_) sum /= static_cast<float>(end_ - first_);
  }
  return std::move(result_);
}

}  // namespace larder::compute
