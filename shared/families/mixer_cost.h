// What a model's mixers multiply for one token, beside their projections. It is the part of a
// forward pass that depends on how deep in the sequence the token lies.
#pragma once

#include <cstdint>
#include <vector>

#include "shared/families/model.h"

namespace larder::families {

// One pass over a slot's keys.
struct KeyScan {
  SlotId slot = 0;
  std::uint32_t ratio = 1;       // tokens for each key
  std::uint32_t least_keys = 0;  // with fewer, an indexer has nothing to choose and does not run
  std::uint32_t most_keys = 0;   // a window, or those that an indexer has chosen
  double macs_each = 0;
};

struct MixerCost {
  static constexpr double kMacsForEachStateNumber = 3;

  explicit MixerCost(const Model& model);

  // For the tokens from position `first` up to `end`.
  double macs(double first, double end) const;

  std::vector<KeyScan> scans;
  double state_numbers = 0;  // of the recurrent layers
};

}  // namespace larder::families
