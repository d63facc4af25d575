// Up to 16 rows of quantized weights in any layout, given a block at a time as a panel has them.
#pragma once

#include "kernels/simd/panel.h"

namespace larder::kernels::simd {

// Rows past the matrix's end repeat its last.
template <typename V, typename Format>
class PanelReader {
  using O = Ops<V>;

  static constexpr bool kMaySplit = requires { &Format::join; };
  static constexpr bool kScalesApart = requires { requires Format::kScalesApart; };

 public:
  static constexpr bool kLacksScale = requires { Format::kParts; };
  static constexpr size_t kBlockBytes = kPanelRows * Format::kBytes;

  PanelReader(const Matrix& weights, size_t first_row)
      : blocks(weights.columns / Format::kColumns),
        rows(O::smaller(kPanelRows, weights.rows - first_row)),
        weights_(weights),
        split_(kMaySplit && is_split(weights.layout)) {
    const size_t row_bytes = split_ ? weights.columns / 2 : blocks * Format::kBytes;
    start = weights.data + first_row * row_bytes;
    for (size_t r = 0; weights.layout != Layout::kPanels && r < kPanelRows; ++r)
      starts_[r] = start + O::smaller(r, rows - 1) * row_bytes;
    if constexpr (kLacksScale) {
      for (float& scale : rest_) scale = weights.grid.factor;
    }
    if (!split_ && !kScalesApart) return;
    const std::byte* scales = scales_of_row(weights, first_row);
    scale_row_bytes_ = scale_row_bytes(weights.grid, weights.columns);
    for (size_t r = 0; r < kPanelRows; ++r)
      scales_[r] = scales + O::smaller(r, rows - 1) * scale_row_bytes_;
  }

  [[gnu::noinline]] const std::byte* repack(size_t block, std::byte* into) const {
    if constexpr (kMaySplit) {
      if (split_) {
        Format::join(weights_.layout, starts_, scales_, block, into);
        return into;
      }
    }
    interleave<V, Format>(starts_, block * Format::kBytes, into);
    return into;
  }

  // What each row's next block lacks of its scale.
  LARDER_INLINE const float* next_scales() {
    if (!kScalesApart || blocks_left_-- > 0) return rest_;
    blocks_left_ = weights_.grid.block_columns / Format::kColumns - 1;
    // The next panel's, at the pace at which this one's are used.
    __builtin_prefetch(scales_[0] + kPanelRows * (scale_row_bytes_ + scale_at_));
    if (weights_.grid.type == ScaleType::kBF16) {
      LARDER_UNROLL
      for (size_t r = 0; r < kPanelRows; ++r) {
        const std::uint32_t half = O::template load<std::uint16_t>(scales_[r] + scale_at_);
        rest_[r] = __builtin_bit_cast(float, half << 16);
      }
      scale_at_ += sizeof(std::uint16_t);
      return rest_;
    }
    LARDER_UNROLL
    for (size_t r = 0; r < kPanelRows; ++r)
      rest_[r] = O::template load<float>(scales_[r] + scale_at_);
    scale_at_ += sizeof(float);
    return rest_;
  }

  size_t blocks;
  size_t rows;
  const std::byte* start;

 private:
  const Matrix& weights_;
  bool split_;
  const std::byte* starts_[kPanelRows];
  const std::byte* scales_[kPanelRows];
  size_t scale_row_bytes_ = 0;
  size_t scale_at_ = 0;
  size_t blocks_left_ = 0;  // under the scales in `rest_`
  float rest_[kPanelRows];
};

}  // namespace larder::kernels::simd
