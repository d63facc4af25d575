// Which of a model's bytes a partial mirror gets.
#pragma once

#include <span>

#include "shared/mirror/partial.h"

namespace larder::cli {

struct MirrorChoice {
  mirror::Index index;
  std::uint32_t experts = 0;
};

// The hottest experts that fit, and evenly over the layers among those that are as hot; or all of
// every file, if that fits. `heat` has a number for each of the first experts.
MirrorChoice choose_hottest(const families::Model& model, std::span<const float> heat,
                            std::uint64_t bytes);

}  // namespace larder::cli
