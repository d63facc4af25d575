#include "services/compute/runtime/tiling.h"

#include <algorithm>

#include "shared/base/units.h"

namespace larder::compute {
namespace {

using kernels::kPanelRows;
using kernels::Product;

// A task's weights stay in the L2 cache while its tokens pass, and the last task ends soon.
constexpr std::size_t kTaskBytes = 96 * base::kKiB;
constexpr std::size_t kLeastTasksPerThread = 4;
// Where rows are too few for the threads, tokens are split as well.
constexpr std::size_t kSplitTokens = 32;

}  // namespace

Product Tile::cut(const Product& whole) const {
  return {row_range(whole.weights, first_row, rows), whole.inputs + first_token, tokens,
          whole.output + first_token * whole.output_stride + first_row, whole.output_stride};
}

Tiling::Tiling(std::span<const Product> products, std::size_t threads) : products_(products) {
  std::size_t rows = 0;
  std::size_t row_bytes = 1;
  std::size_t step = kPanelRows;
  for (const Product& product : products) {
    if (product.tokens >= kernels::kLeastPairedTokens) step = 2 * kPanelRows;
    rows += product.weights.rows;
    row_bytes =
        std::max(row_bytes, kernels::row_bytes(product.weights.type, product.weights.columns));
  }
  const std::size_t shared_out = rows / (threads * kLeastTasksPerThread);
  const std::size_t fitting = std::min(kTaskBytes / row_bytes, shared_out);
  task_rows_ = std::max(step, fitting - fitting % step);
  task_tokens_ = shared_out < step ? kSplitTokens : UINT32_MAX;
}

std::size_t Tiling::tasks() const {
  std::size_t count = 0;
  for (const Product& product : products_) count += tasks_of(product);
  return count;
}

Tile Tiling::tile(std::size_t task) const {
  std::size_t index = 0;
  for (; task >= tasks_of(products_[index]); ++index) task -= tasks_of(products_[index]);
  const Product& whole = products_[index];
  const std::size_t row = task % bands_of(whole) * task_rows_;
  const std::size_t token = task / bands_of(whole) * task_tokens_;
  return {index, row, std::min(task_rows_, whole.weights.rows - row), token,
          std::min(task_tokens_, whole.tokens - token)};
}

std::size_t Tiling::bands_of(const Product& product) const {
  return base::divide_up(product.weights.rows, task_rows_);
}

std::size_t Tiling::tasks_of(const Product& product) const {
  return bands_of(product) * base::divide_up(product.tokens, task_tokens_);
}

}  // namespace larder::compute
