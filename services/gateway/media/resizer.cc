#include "services/gateway/media/resizer.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>
#include <utility>

namespace larder::gateway::media {
namespace {

// Pillow 13 takes the height first where that shrinks by over twice as many pixels as the width.
bool resizes_width_first(Size from, const Resize& resize) {
  const std::int64_t narrower = std::int64_t{from.width} - resize.size.width;
  const std::int64_t shorter = std::int64_t{from.height} - resize.size.height;
  return resize.resampler != larder::media::Resampler::kPillow || shorter <= 0 ||
         shorter <= 2 * narrower;
}

std::uint8_t to_byte(std::int32_t sum, int precision) {
  return std::clamp((sum + (1 << (precision - 1))) >> precision, 0, 255);
}

std::array<std::int32_t, kRgb> weigh_planes(const std::int16_t* weights, std::size_t blocks,
                                            const std::int16_t* red, std::size_t plane) {
  std::int32_t r = 0, g = 0, b = 0;
  for (std::size_t k = 0; k < blocks * Taps::kBlock; ++k) {
    r += weights[k] * red[k];
    g += weights[k] * red[plane + k];
    b += weights[k] * red[2 * plane + k];
  }
  return {r, g, b};
}

template <int kShift>
void add_weighted(std::span<std::int32_t> sums, std::int16_t weight, Row row) {
  if (weight == 0) return;
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += (weight * row[i]) << kShift;
}

}  // namespace

Resizer::Resizer(Size stored, Orientation orientation, const Resize& resize)
    : orientation_(orientation),
      target_(orientation.turn(resize.size)),
      goes_across_first_(resizes_width_first(orientation.turn(stored), resize) !=
                         orientation.transposes),
      result_{resize.size, std::vector<std::uint8_t>(kRgb * target_.width * target_.height)} {
  if (stored.width != target_.width) {
    across_.emplace(stored.width, target_.width, resize.filter, resize.resampler,
                    orientation.reverses_x);
    planes_.resize(kRgb * (stored.width + across_->stride));
    across_row_.resize(kRgb * target_.width);
  }
  if (stored.height != target_.height) {
    down_.emplace(stored.height, target_.height, resize.filter, resize.resampler,
                  orientation.reverses_y);
    down_row_.resize(kRgb * (goes_across_first_ ? target_.width : stored.width));
    sums_.resize(down_row_.size());
    ring_.assign(std::ranges::max(down_->count), down_row_);
  }
}

void Resizer::add_row(Row row) {
  if (!down_) return place(resize_across(row));
  if (goes_across_first_) row = resize_across(row);
  assert(row.size() == down_row_.size());
  std::ranges::copy(row, ring_[rows_added_++ % ring_.size()].begin());
  while (rows_placed_ < target_.height &&
         down_->first[rows_placed_] + down_->count[rows_placed_] == rows_added_) {
    const Row blended = blend_down(rows_placed_);
    place(goes_across_first_ ? blended : resize_across(blended));
  }
}

Image Resizer::take() {
  assert(rows_placed_ == target_.height);
  return std::move(result_);
}

Row Resizer::resize_across(Row row) {
  if (!across_) return row;
  const Taps& taps = *across_;
  const std::size_t plane = planes_.size() / kRgb, blocks = taps.stride / Taps::kBlock;
  assert(row.size() == kRgb * (plane - taps.stride));
  std::int16_t* const planes = planes_.data();
  for (std::size_t x = 0; x < row.size() / kRgb; ++x)
    for (std::size_t c = 0; c < kRgb; ++c) planes[c * plane + x] = row[x * kRgb + c];

  for (std::size_t x = 0; x < target_.width; ++x) {
    const std::int16_t* inputs = planes + taps.first[x];
    std::array sums = weigh_planes(&taps.low[x * taps.stride], blocks, inputs, plane);
    if (!taps.high.empty()) {
      const std::array high = weigh_planes(&taps.high[x * taps.stride], blocks, inputs, plane);
      for (std::size_t c = 0; c < kRgb; ++c) sums[c] += high[c] << Taps::kLowBits;
    }
    for (std::size_t c = 0; c < kRgb; ++c)
      across_row_[x * kRgb + c] = to_byte(sums[c], taps.precision);
  }
  return across_row_;
}

Row Resizer::blend_down(std::size_t output) {
  const Taps& taps = *down_;
  std::ranges::fill(sums_, 0);
  for (std::size_t k = 0; k < taps.count[output]; ++k) {
    const Row row = ring_[(taps.first[output] + k) % ring_.size()];
    add_weighted<0>(sums_, taps.low[output * taps.stride + k], row);
    if (!taps.high.empty())
      add_weighted<Taps::kLowBits>(sums_, taps.high[output * taps.stride + k], row);
  }
  std::ranges::transform(sums_, down_row_.begin(), [precision = taps.precision](std::int32_t sum) {
    return to_byte(sum, precision);
  });
  return down_row_;
}

void Resizer::place(Row row) {
  const std::size_t width = target_.width, height = target_.height;
  assert(row.size() == kRgb * width && rows_placed_ < height);
  const std::size_t y = orientation_.reverses_y ? height - 1 - rows_placed_ : rows_placed_;
  const bool reverses = orientation_.reverses_x;
  const std::size_t step = kRgb * (orientation_.transposes ? height : 1);
  std::uint8_t* const into = &result_.pixels[kRgb * (orientation_.transposes ? y : y * width)];
  for (std::size_t x = 0; x < width; ++x)
    std::memcpy(into + (reverses ? width - 1 - x : x) * step, &row[x * kRgb], kRgb);
  ++rows_placed_;
}

}  // namespace larder::gateway::media
