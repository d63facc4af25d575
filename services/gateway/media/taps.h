// The integer weights of an antialiased resize along one axis, as torchvision and Pillow round
// them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "shared/media/recipe.h"

namespace larder::gateway::media {

// Output i is the weighted sum of inputs first[i] to first[i] + count[i] - 1, rounded to drop its
// last `precision` bits. Neither end of that range ever moves back as i grows.
struct Taps {
  // A weight is low + (high << kLowBits), since every CPU multiplies vectors of 16 bits quickly.
  static constexpr int kLowBits = 15;
  static constexpr std::size_t kBlock = 8;  // of weights in such a vector

  // If `reverses`, both the inputs and the outputs are numbered from the axis's other end.
  Taps(std::uint32_t inputs, std::uint32_t outputs, larder::media::Filter filter,
       larder::media::Resampler resampler, bool reverses);

  std::vector<std::uint32_t> first, count;
  std::size_t stride = 0;               // whole blocks, and no less than any count
  std::vector<std::int16_t> low, high;  // [outputs][stride]; `high` is empty if all would be 0
  int precision = 0;
};

}  // namespace larder::gateway::media
