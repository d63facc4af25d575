#include "services/compute/towers/first_rows.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <ranges>

#include "kernels/reference/decode.h"

namespace larder::compute {
namespace {

using Kind = families::AddPositions::Kind;

struct Tap {
  std::uint32_t index = 0;
  float weight = 0;
};

// Keys' cubic convolution, with PyTorch's constant.
float cubic_weight(float distance) {
  constexpr float kA = -0.75F;
  return distance <= 1 ? ((kA + 2) * distance - (kA + 3)) * distance * distance + 1
                       : ((kA * distance - 5 * kA) * distance + 8 * kA) * distance - 4 * kA;
}

// Along one axis, for place `index` of `count`, in a table of `side`. Unused ones weigh nothing.
std::array<Tap, 4> taps_of(Kind kind, std::uint32_t index, std::uint32_t count,
                           std::uint32_t side) {
  const bool is_cubic = kind == Kind::kBicubic;
  const auto at = static_cast<float>(index);
  const float source = kind == Kind::kBilinear ? at * (side - 1) / std::max(count - 1, 1U)
                                               : (at + 0.5F) * side / count - 0.5F;
  std::array<Tap, 4> taps;
  for (float place = std::floor(source) - 1; Tap & tap : taps) {
    const float distance = std::abs(source - place);
    tap = {static_cast<std::uint32_t>(std::clamp(place++, 0.0F, side - 1.0F)),
           is_cubic ? cubic_weight(distance) : std::max(1 - distance, 0.0F)};
  }
  return taps;
}

}  // namespace

void add_row(const kernels::Matrix& table, std::size_t index, float weight, std::span<float> row,
             std::span<float> spare) {
  assert(index < table.rows);
  kernels::decode_row(table, index, spare);
  for (std::size_t i = 0; i < row.size(); ++i) row[i] += weight * spare[i];
}

std::vector<kernels::ops::Axes> order_patches(media::Size merged,
                                              std::span<const std::uint32_t> merge_sides) {
  std::vector<kernels::ops::Axes> places;
  places.reserve(std::size_t{merged.width} * merged.height);
  for (std::uint32_t i = 0; i < merged.width * merged.height; ++i)
    places.push_back({0, i / merged.width, i % merged.width});
  for (const std::uint32_t side : std::views::reverse(merge_sides)) {
    std::vector<kernels::ops::Axes> finer;
    finer.reserve(places.size() * side * side);
    for (const auto& [time, y, x] : places) {
      for (std::uint32_t i = 0; i < side * side; ++i)
        finer.push_back({time, y * side + i / side, x * side + i % side});
    }
    places = std::move(finer);
  }
  return places;
}

Patcher::Patcher(const families::Patching& patching, media::Size size, std::string_view pixels)
    : patching_(patching), size_(size), pixels_(pixels) {
  assert(pixels.size() == std::size_t{3} * size.width * size.height);
  for (std::size_t channel = 0; channel < numbers_.size(); ++channel) {
    for (std::size_t level = 0; level <= kPadding; ++level) {
      const float own = level == kPadding ? patching.padding : static_cast<float>(level);
      numbers_[channel][level] = (own / 255 - patching.mean[channel]) / patching.deviation[channel];
    }
  }
}

bool Patcher::is_left_out(kernels::ops::Axes place) const {
  return patching_.pads_at_merge &&
         (place[1] * patching_.side >= size_.height || place[2] * patching_.side >= size_.width);
}

void Patcher::cut(kernels::ops::Axes place, std::span<float> row) const {
  const std::size_t side = patching_.side, area = side * side, frames = patching_.frames;
  assert(row.size() == 3 * frames * area && (frames == 1 || !patching_.channels_last));
  for (std::size_t i = 0; i < area; ++i) {
    const std::size_t y = place[1] * side + i / side, x = place[2] * side + i % side;
    for (std::size_t channel = 0; channel < 3; ++channel) {
      const std::size_t level =
          y < size_.height && x < size_.width
              ? static_cast<unsigned char>(pixels_[3 * (y * size_.width + x) + channel])
              : kPadding;
      for (std::size_t frame = 0; frame < frames; ++frame) {
        row[patching_.channels_last ? 3 * i + channel : (channel * frames + frame) * area + i] =
            numbers_[channel][level];
      }
    }
  }
}

void add_position(Kind kind, const kernels::Matrix& table, media::Size grid,
                  kernels::ops::Axes place, std::span<float> row, std::span<float> spare) {
  if (const bool in_turn = kind == Kind::kByAxisInTurn; in_turn || kind == Kind::kByAxis) {
    const std::size_t half = table.rows / 2;
    const std::size_t x = std::min<std::size_t>(place[2], half - 1);
    const std::size_t y = std::min<std::size_t>(place[1], half - 1);
    add_row(table, in_turn ? 2 * x : x, 1, row, spare);
    return add_row(table, in_turn ? 2 * y + 1 : half + y, 1, row, spare);
  }
  const auto side = static_cast<std::uint32_t>(std::sqrt(table.rows));
  for (const Tap& down : taps_of(kind, place[1], grid.height, side)) {
    for (const Tap& across : taps_of(kind, place[2], grid.width, side)) {
      if (const float weight = down.weight * across.weight; weight != 0)
        add_row(table, down.index * side + across.index, weight, row, spare);
    }
  }
}

void sum_levels(const kernels::Matrix& table, std::uint32_t levels, std::string_view frame,
                std::span<float> row, std::span<float> spare) {
  std::ranges::fill(row, 0.0F);
  for (std::size_t band = 0; band < frame.size(); ++band)
    add_row(table, band * levels + static_cast<unsigned char>(frame[band]), 1, row, spare);
}

}  // namespace larder::compute
