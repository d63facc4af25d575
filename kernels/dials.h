// A sequence's choice of fewer experts, or of fewer misses, over exactness. Its routing still
// depends on nothing but its own tokens and these. kernels/reference/ops/routing.cc defines them.
#pragma once

#include <cstdint>

namespace larder::kernels {

// The defaults are off.
struct Dials {
  static constexpr float kMostStickiness = 10;

  bool operator==(const Dials&) const = default;

  std::uint32_t top_k = 0;  // keeps so many of the heaviest picks; zero is all
  float top_p = 1;          // keeps the fewest that hold this share of all the picks' weight
  float stickiness = 0;     // the largest bonus for recent picks, in average picks' scores
};

}  // namespace larder::kernels
