// The small parts that the descriptions of blocks are made of.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "shared/families/load_plan.h"

namespace larder::families {

struct Linear {
  WeightId weight = 0;
  std::optional<WeightId> bias;
};

// RMSNorm over each run of channels. The weights repeat if they are fewer than the channels.
struct Norm {
  WeightId weight = 0;
  float epsilon = 0;
  std::uint32_t run = 0;  // zero: as many as there are weights
};

enum class RopePairing { kHalf, kAdjacent };  // channel i with i + width / 2; or 2i with 2i + 1

// Rotates 2 * frequencies.size() channels of each head, which may be none.
struct Rope {
  RopePairing pairing = RopePairing::kHalf;
  std::vector<float> frequencies;  // radians a position, with any scaling applied
  float amplitude = 1;
  bool at_end = false;  // they are the head's last channels, and not its first

  bool operator==(const Rope&) const = default;
};

// What a Rope was made from.
struct RopeSettings {
  enum class Scaling { kNone, kLinear, kLlama3, kYarn };

  std::uint32_t width = 0;
  double theta = 0;
  Scaling scaling = Scaling::kNone;
  double factor = 1;
  std::uint32_t original_context = 0;
  double low_turns = 1;    // within the original context: a pair that makes fewer is fully slowed
  double high_turns = 32;  // and one that makes more is left alone
  bool truncate = true;
  std::optional<double> amplitude;
  double strength = 0;        // YaRN's mscale
  double score_strength = 0;  // and its mscale_all_dim
};

// Something that a sequence keeps. A block names the slots that it uses, which may be another's.
struct Slot {
  enum class Kind {
    kPages,   // an entry for each `ratio` tokens, for good
    kRing,    // an entry for each of the last `window` tokens
    kFloats,  // so many, which each token replaces
  };

  Kind kind = Kind::kPages;
  std::uint32_t heads = 1;
  std::uint32_t key_width = 0;  // zero where the value serves as the key
  std::uint32_t value_width = 0;
  std::uint32_t ratio = 1;  // above one only without a key of its own
  std::uint32_t window = 0;
  std::uint64_t floats = 0;
};

using SlotId = std::uint32_t;  // index into Model::slots

// Causal, and each channel on its own.
struct Convolution {
  std::uint32_t reach() const { return (taps - 1) * dilation; }

  std::uint32_t channels = 0;
  std::uint32_t taps = 0;
  std::uint32_t dilation = 1;
  WeightId weights = 0;  // [taps][channels]
  SlotId tail = 0;       // its last inputs
};

}  // namespace larder::families
