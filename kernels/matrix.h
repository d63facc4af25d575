// A weight matrix as the kernels see it: its layouts, its scales, and where each byte lies. A
// Matrix owns nothing, so its bytes must outlive it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/weight_type.h"

namespace larder::kernels {

inline constexpr std::size_t kPanelRows = 16;

// All take the same number of bytes, and give the same results.
enum class Layout : std::uint8_t {
  kRows,  // whole rows, one after another
  // What the dot-product instructions want, on any CPU. Each 16 rows are stored a block at a time:
  // the first four bytes of all 16, then the next four, and last each row's loose bytes.
  kPanels,
  kColumns,  // F32, F16 or BF16: whole columns, one after another
  // The 4-bit types as safetensors have them, with any scales apart:
  kSplit,        // MXFP4, NVFP4 or INT4: two columns to a byte, the even one low
  kSplitSigned,  // INT4: the same, in two's complement
  kSplitWide,    // INT4: byte k of each 32 has columns k and k + 32
};

bool is_split(Layout layout);

enum class ScaleType : std::uint8_t { kF32, kBF16, kE8M0, kE4M3 };

// One scale for each block of rows and columns, a row of blocks after another. Only F8 has blocks
// of several rows. Its scales are F32, BF16 or E8M0, and those of INT4 and INT8 are F32 or BF16.
struct ScaleGrid {
  ScaleType type = ScaleType::kF32;
  std::uint32_t block_rows = 1;
  std::uint32_t block_columns = 32;  // a multiple of 32, but for NVFP4's 16
  std::uint32_t first_row = 0;       // the matrix's, counted from the first row of blocks
  float factor = 1;                  // NVFP4's, in every layout
};

// Of MXFP4 or NVFP4 in kSplit.
ScaleGrid split_grid(WeightType type);

// A view of weights, at any alignment.
struct Matrix {
  const std::byte* data = nullptr;
  WeightType type = WeightType::kF32;
  std::size_t rows = 0;
  std::size_t columns = 0;
  Layout layout = Layout::kRows;
  std::size_t column_numbers = 0;     // in kColumns: the length of a whole column
  const std::byte* scales = nullptr;  // where they lie apart
  ScaleGrid grid;
};

// Whether weights of this type can be repacked, which takes whole panels.
bool suits_panels(WeightType type, std::size_t rows);

// Of a row's weights, without any scales that lie apart.
std::size_t row_bytes(WeightType type, Layout layout, std::size_t columns);

// Of a row of blocks' scales.
std::size_t scale_row_bytes(const ScaleGrid& grid, std::size_t columns);

const std::byte* scales_of_row(const Matrix& matrix, std::size_t row);

// In panels, `first` and `count` are multiples of kPanelRows.
Matrix row_range(const Matrix& matrix, std::size_t first, std::size_t count);

// One block of one row, as kRows has it.
void copy_block(const Matrix& matrix, std::size_t row, std::size_t block, std::byte* into);

// Where byte `at` of row `lane` lies within a panel's block.
std::size_t place_in_panel(const WeightTypeInfo& format, std::size_t lane, std::size_t at);

}  // namespace larder::kernels
