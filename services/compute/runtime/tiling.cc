#include "services/compute/runtime/tiling.h"

#include <algorithm>
#include <cassert>
#include <tuple>

#include "shared/base/units.h"
#include "shared/store/segment.h"

namespace larder::compute {
namespace {

using kernels::kPanelRows;
using kernels::Product;

// A tile's weights stay in the L2 cache while its tokens pass.
constexpr std::size_t kTileBytes = 96 * base::kKiB;
// Float inputs are four times as large, so a chunk's pass through the cache once for more rows.
constexpr std::size_t kFloatTileBytes = 384 * base::kKiB;
constexpr std::size_t kManyFloatTokens = 128;
constexpr std::size_t kLeastTasksPerThread = 4;
// Where rows are too few for the threads, tokens are split as well.
constexpr std::size_t kSplitTokens = 32;
// The float kernels take no more at a time, and a router has too few rows to go by panels.
constexpr std::size_t kLeastFloatRows = 4;

std::size_t least_rows(const Product& product) {
  if (product.tokens >= kernels::kLeastPairedTokens) return 2 * kPanelRows;
  const bool is_plain = product.weights.type == kernels::WeightType::kF32 &&
                        product.weights.layout == kernels::Layout::kRows;
  return is_plain ? kLeastFloatRows : kPanelRows;
}

}  // namespace

Product Tile::cut(const Product& whole) const {
  return {row_range(whole.weights, first_row, rows), whole.inputs + first_token, tokens,
          whole.output + first_token * whole.output_stride + first_row, whole.output_stride};
}

Tiling::Tiling(std::size_t threads, std::size_t nodes, const NodeOf& node_of)
    : threads_(threads), node_of_(node_of), node_ends_(nodes > 1 ? nodes : 0) {
  pieces_.reserve(2 * kMostProducts);
}

Shares Tiling::cut(std::span<const Product> products, std::span<const Product> twins) {
  assert(products.size() <= kMostProducts);
  products_ = products;
  std::size_t rows = 0;
  std::size_t row_bytes = 1;
  task_rows_ = kLeastFloatRows;
  for (const Product& twin : twins) task_rows_ = std::max(task_rows_, least_rows(twin));
  for (const Product& product : products) {
    task_rows_ = std::max(task_rows_, least_rows(product));
    rows += product.weights.rows;
    row_bytes =
        std::max(row_bytes, kernels::row_bytes(product.weights.type, product.weights.columns));
  }
  const std::size_t shared_out = rows / (threads_ * kLeastTasksPerThread);
  task_tokens_ = shared_out < task_rows_ ? kSplitTokens : UINT32_MAX;

  pieces_.clear();
  for (std::uint32_t product = 0; product < products.size(); ++product) add_pieces(product);
  if (!node_ends_.empty()) {
    std::ranges::sort(pieces_, {}, [](const Piece& piece) {
      return std::tie(piece.node, piece.product, piece.first_row);
    });
  }
  std::size_t tasks = 0;
  for (Piece& piece : pieces_) {
    tasks += base::divide_up(piece.rows, task_rows_) *
             base::divide_up(products[piece.product].tokens, task_tokens_);
    piece.end_task = tasks;
  }
  for (std::uint32_t node = 0; node < node_ends_.size(); ++node) {
    const auto next = std::ranges::upper_bound(pieces_, node, {}, &Piece::node);
    node_ends_[node] = next == pieces_.begin() ? 0 : next[-1].end_task;
  }
  const bool has_many_floats = std::ranges::all_of(products, [](const Product& product) {
    return product.tokens >= kManyFloatTokens && !kernels::is_integer(product.weights.type);
  });
  const std::size_t tile_rows =
      std::min((has_many_floats ? kFloatTileBytes : kTileBytes) / row_bytes, shared_out);
  return {tasks, std::max<std::size_t>(tile_rows / task_rows_, 1), node_ends_};
}

// A task's rows belong to the page in which they start. Once the list is half full, a matrix is no
// longer cut, which costs only speed.
void Tiling::add_pieces(std::uint32_t product) {
  const kernels::Matrix& weights = products_[product].weights;
  const auto rows = static_cast<std::uint32_t>(weights.rows);
  if (node_ends_.empty()) return pieces_.push_back({0, product, 0, rows});
  const std::size_t row_bytes = kernels::row_bytes(weights.type, weights.layout, weights.columns);
  for (std::uint32_t row = 0; row < rows; row += pieces_.back().rows) {
    const std::byte* start = weights.data + row * row_bytes;
    const std::size_t page_left =
        store::kHugePageBytes - reinterpret_cast<std::uintptr_t>(start) % store::kHugePageBytes;
    std::uint32_t count = rows - row;
    if (weights.layout != kernels::Layout::kColumns && pieces_.size() < kMostProducts) {
      count = std::min<std::size_t>(
          count, base::round_up(base::divide_up(page_left, row_bytes), task_rows_));
    }
    pieces_.push_back({static_cast<std::uint32_t>(node_of_(start)), product, row, count});
  }
}

// Moves `first` past the tile.
Tile Tiling::take_tile(std::size_t& first, std::size_t end) const {
  const auto piece = std::ranges::upper_bound(pieces_, first, {}, &Piece::end_task);
  const std::size_t task = first - (piece == pieces_.begin() ? 0 : piece[-1].end_task);
  const std::size_t bands = base::divide_up(piece->rows, task_rows_), band = task % bands;
  const std::size_t count = std::min(end - first, bands - band);
  const std::size_t row = band * task_rows_, token = task / bands * task_tokens_;
  first += count;
  return {piece->product, piece->first_row + row, std::min(count * task_rows_, piece->rows - row),
          token, std::min(task_tokens_, products_[piece->product].tokens - token)};
}

}  // namespace larder::compute
