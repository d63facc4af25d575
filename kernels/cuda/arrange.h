// Weights in any layout, made Packed. It runs on the device, so a copy from the host is plain DMA.
#pragma once

#include "kernels/cuda/lane.h"

namespace larder::kernels::cuda {

// What the kernels need of a WeightTypeInfo.
struct ArrangeTask : Arrangement {
  unsigned blocks = 0;  // in a row
  unsigned block_bytes = 0;
  unsigned loose_at = 0;
};

// `at` counts a block's bytes as a panel orders them: the whole words, and then the loose ones.
LARDER_INLINE unsigned stored_byte(const ArrangeTask& task, std::size_t row, unsigned block,
                                   unsigned at) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(task.from.data);
  const unsigned loose = task.block_bytes % 4;
  const unsigned whole = task.block_bytes - loose;
  if (task.from.layout == Layout::kPanels) {
    bytes += (row / kPanelRows * task.blocks + block) * kPanelRows * task.block_bytes;
    const unsigned lane = row % kPanelRows;
    return bytes[at < whole ? (at / 4 * kPanelRows + lane) * 4 + at % 4
                            : kPanelRows * whole + lane * loose + at - whole];
  }
  if (task.from.layout == Layout::kSplit) {
    if (at == whole) {
      const auto* scales = reinterpret_cast<const std::uint8_t*>(task.from.scales);
      return scales[(task.from.grid.first_row + row) * task.blocks + block];
    }
    bytes += (row * task.blocks + block) * whole + at / 2;
    return (bytes[0] >> at % 2 * 4 & 15) | (bytes[whole / 2] >> at % 2 * 4 & 15) << 4;
  }
  bytes += (row * task.blocks + block) * task.block_bytes;
  if (at >= whole) return bytes[task.loose_at + at - whole];
  return bytes[at < task.loose_at ? at : at + loose];
}

// A block of threads makes a panel. Rows past the end repeat the last.
static __global__ void arrange_panels(const ArrangeTask task) {
  const unsigned loose = task.block_bytes % 4;
  const unsigned whole = task.block_bytes - loose;
  const unsigned block_words = kPanelRows * task.block_bytes / 4;
  auto* words = reinterpret_cast<std::uint32_t*>(task.bundle + task.to.numbers_at) +
                std::size_t{blockIdx.x} * task.blocks * block_words;
  for (unsigned index = threadIdx.x; index < task.blocks * block_words; index += kBlockThreads) {
    std::uint32_t word = 0;
    LARDER_UNROLL
    for (unsigned i = 0; i < 4; ++i) {
      const unsigned place = index % block_words * 4 + i;
      unsigned lane = place / 4 % kPanelRows;
      unsigned at = place / 4 / kPanelRows * 4 + i;
      if (loose > 0 && at >= whole) {
        lane = (place - kPanelRows * whole) / loose;
        at = whole + (place - kPanelRows * whole) % loose;
      }
      const std::size_t row = smaller(blockIdx.x * kPanelRows + lane, task.to.rows - 1);
      word |= stored_byte(task, task.first_row + row * task.row_step, index / block_words, at)
              << 8 * i;
    }
    words[index] = word;
  }
}

// As a float's.
LARDER_INLINE std::uint32_t scale_bits(const Matrix& matrix, std::size_t at) {
  if (matrix.grid.type == ScaleType::kF32)
    return reinterpret_cast<const std::uint32_t*>(matrix.scales)[at];
  if (matrix.grid.type == ScaleType::kBF16)
    return std::uint32_t{reinterpret_cast<const std::uint16_t*>(matrix.scales)[at]} << 16;
  const std::uint32_t power = reinterpret_cast<const std::uint8_t*>(matrix.scales)[at];
  return power == 0 ? 1U << 22 : power << 23;
}

// A block of threads makes a row.
template <typename Number>
__global__ void arrange_floats(const ArrangeTask task) {
  const Matrix& from = task.from;
  const std::size_t row = task.first_row + std::size_t{blockIdx.x} * task.row_step;
  const std::size_t padded =
      (from.columns + kFloatStepColumns - 1) / kFloatStepColumns * kFloatStepColumns;
  const auto* numbers = reinterpret_cast<const Number*>(from.data);
  auto* to = reinterpret_cast<Number*>(task.bundle + task.to.numbers_at) + blockIdx.x * padded;
  for (std::size_t column = threadIdx.x; column < padded; column += kBlockThreads) {
    const std::size_t at =
        from.layout == Layout::kColumns ? column * from.rows + row : row * from.columns + column;
    to[column] = column < from.columns ? numbers[at] : 0;
  }
  if (from.type != WeightType::kF8) return;

  const std::size_t groups = (from.columns + from.grid.block_columns - 1) / from.grid.block_columns;
  auto* scales = reinterpret_cast<float*>(task.bundle + task.to.scales_at) + blockIdx.x * groups;
  for (std::size_t group = threadIdx.x; group < groups; group += kBlockThreads) {
    const std::size_t at = (from.grid.first_row + row) / from.grid.block_rows * groups + group;
    scales[group] = __builtin_bit_cast(float, scale_bits(from, at)) * reference::kF8Shortfall;
  }
}

}  // namespace larder::kernels::cuda
