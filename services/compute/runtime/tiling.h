// A phase's matrix products, cut into tasks. On several NUMA nodes, each node's threads are dealt
// the rows that lie in its memory. One thread cuts, and tasks may then ask for their tiles.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "kernels/kernels.h"
#include "services/compute/runtime/thread_pool.h"

namespace larder::compute {

struct Tile {
  // Of the product, or of another with its shape.
  kernels::Product cut(const kernels::Product& whole) const;

  // Calls visit(band, rows) with the tile's number of rows in each band of `band_rows` it touches.
  template <typename Visit>
  void each_band(std::size_t band_rows, const Visit& visit) const {
    for (std::size_t row = first_row, band = row / band_rows; row < first_row + rows; ++band) {
      const std::size_t end = std::min(first_row + rows, (band + 1) * band_rows);
      visit(band, end - row);
      row = end;
    }
  }

  std::size_t product = 0;
  std::size_t first_row = 0;  // even, and of whole panels where there can be any
  std::size_t rows = 0;
  std::size_t first_token = 0;
  std::size_t tokens = 0;
};

// Which of the pool's nodes holds the huge page at an address.
using NodeOf = std::function<std::size_t(const std::byte* address)>;

class Tiling {
 public:
  static constexpr std::size_t kMostProducts = 2048;

  // With one node, `node_of` is never called. It must outlive this.
  Tiling(std::size_t threads, std::size_t nodes, const NodeOf& node_of);

  // The result, and the products, are in use until the next call. The tiles also suit `twins`,
  // which have the same shapes and may have other types.
  Shares cut(std::span<const kernels::Product> products,
             std::span<const kernels::Product> twins = {});

  // Calls visit(tile) for the few tiles that make up a range of tasks.
  template <typename Visit>
  void each_tile(std::size_t first, std::size_t end, const Visit& visit) const {
    while (first < end) visit(take_tile(first, end));
  }

 private:
  // Rows of one product, on one node.
  struct Piece {
    std::uint32_t node, product, first_row, rows, end_task;
  };

  void add_pieces(std::uint32_t product);
  Tile take_tile(std::size_t& first, std::size_t end) const;

  std::size_t threads_;
  const NodeOf& node_of_;
  std::span<const kernels::Product> products_;
  std::vector<Piece> pieces_;  // in the order of their tasks
  std::vector<std::size_t> node_ends_;
  std::size_t task_rows_ = 0;
  std::size_t task_tokens_ = 0;
};

}  // namespace larder::compute
