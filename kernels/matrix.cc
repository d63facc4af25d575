#include "kernels/matrix.h"

#include <cassert>
#include <cstring>

namespace larder::kernels {
namespace {

void join_block(const Matrix& matrix, std::size_t row, std::size_t block, std::byte* into) {
  constexpr std::size_t kNibbleBytes = 16;
  const std::byte* bytes = row_range(matrix, row, 1).data;
  const auto nibble = [&](std::size_t i) {
    const std::size_t column = 32 * block + i;
    const std::byte low = matrix.layout == Layout::kSplitWide
                              ? bytes[column / 64 * 32 + i] >> block % 2 * 4
                              : bytes[column / 2] >> column % 2 * 4;
    return (matrix.layout == Layout::kSplitSigned ? low ^ std::byte{8} : low) & std::byte{15};
  };
  const std::size_t scales = info(matrix.type).block_bytes - kNibbleBytes;
  std::memcpy(into, scales_of_row(matrix, row) + block * scales, scales);
  for (std::size_t i = 0; i < kNibbleBytes; ++i)
    into[scales + i] = nibble(i) | nibble(kNibbleBytes + i) << 4;
}

}  // namespace

bool suits_panels(WeightType type, std::size_t rows) {
  return is_integer(type) && rows % kPanelRows == 0;
}

bool is_split(Layout layout) { return layout >= Layout::kSplit; }

ScaleGrid split_grid(WeightType type) {
  if (type == WeightType::kMXFP4) return {.type = ScaleType::kE8M0};
  return {.type = ScaleType::kE4M3, .block_columns = 16};
}

std::size_t row_bytes(WeightType type, Layout layout, std::size_t columns) {
  return is_split(layout) ? columns / 2 : row_bytes(type, columns);
}

std::size_t scale_row_bytes(const ScaleGrid& grid, std::size_t columns) {
  const std::size_t blocks = (columns + grid.block_columns - 1) / grid.block_columns;
  return blocks * (grid.type == ScaleType::kF32 ? 4 : grid.type == ScaleType::kBF16 ? 2 : 1);
}

const std::byte* scales_of_row(const Matrix& matrix, std::size_t row) {
  return matrix.scales + (matrix.grid.first_row + row) / matrix.grid.block_rows *
                             scale_row_bytes(matrix.grid, matrix.columns);
}

Matrix row_range(const Matrix& matrix, std::size_t first, std::size_t count) {
  assert(first + count <= matrix.rows);
  assert(matrix.layout != Layout::kPanels || (first | count) % kPanelRows == 0);
  Matrix range = matrix;
  range.data += first * row_bytes(matrix.type, matrix.layout,
                                  matrix.layout == Layout::kColumns ? 1 : matrix.columns);
  range.rows = count;
  range.grid.first_row += first;
  return range;
}

std::size_t place_in_panel(const WeightTypeInfo& format, std::size_t lane, std::size_t at) {
  const std::size_t loose = format.block_bytes % 4;
  if (at >= format.loose_at + loose) {
    at -= loose;
  } else if (at >= format.loose_at) {
    return kPanelRows * (format.block_bytes - loose) + lane * loose + at - format.loose_at;
  }
  return (at / 4 * kPanelRows + lane) * 4 + at % 4;
}

void copy_block(const Matrix& matrix, std::size_t row, std::size_t block, std::byte* into) {
  const WeightTypeInfo& format = info(matrix.type);
  if (matrix.layout == Layout::kRows) {
    std::memcpy(into, row_range(matrix, row, 1).data + block * format.block_bytes,
                format.block_bytes);
    return;
  }
  if (is_split(matrix.layout)) return join_block(matrix, row, block, into);
  const std::byte* blocks = row_range(matrix, row - row % kPanelRows, kPanelRows).data +
                            block * kPanelRows * format.block_bytes;
  for (std::size_t at = 0; at < format.block_bytes; ++at) {
    into[at] = blocks[place_in_panel(format, row % kPanelRows, at)];
  }
}

}  // namespace larder::kernels
