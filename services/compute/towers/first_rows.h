// What a tower's passes are fed: patches of pixels, their positions, and a sound's levels.
#pragma once

#include <string_view>

#include "shared/program/tower.h"
#include "shared/wire/messages.h"

namespace larder::compute {

// Each patch's place. The patches of a square that is merged are consecutive, at every merge.
std::vector<kernels::ops::Axes> order_patches(media::Size merged,
                                              std::span<const std::uint32_t> merge_sides);

// Cuts patches out of one view's pixels, which must outlive it.
class Patcher {
 public:
  Patcher(const families::Patching& patching, media::Size size, std::string_view pixels);

  bool is_left_out(kernels::ops::Axes place) const;
  void cut(kernels::ops::Axes place, std::span<float> row) const;

 private:
  static constexpr std::size_t kPadding = 256;  // beside the levels

  const families::Patching& patching_;
  media::Size size_;
  std::string_view pixels_;
  std::array<std::array<float, kPadding + 1>, 3> numbers_{};  // for each channel and level
};

// Here and below, `spare` is as wide as the row.
void add_row(const kernels::Matrix& table, std::size_t index, float weight, std::span<float> row,
             std::span<float> spare);

// `grid` counts patches.
void add_position(families::AddPositions::Kind kind, const kernels::Matrix& table, media::Size grid,
                  kernels::ops::Axes place, std::span<float> row, std::span<float> spare);

// Each of `frame`'s bytes must be below `levels`.
void sum_levels(const kernels::Matrix& table, std::uint32_t levels, std::string_view frame,
                std::span<float> row, std::span<float> spare);

}  // namespace larder::compute
