// Plain data that a model's description and its ops have in common.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/gating.h"

namespace larder::kernels::ops {

using WeightId = std::uint32_t;  // index into the model's dense weights
using SlotId = std::uint32_t;    // index into its cache slots

struct Linear {
  WeightId weight = 0;
  std::optional<WeightId> bias;
};

// RMSNorm over each run of channels. The weights repeat if they are fewer than the channels.
struct Norm {
  std::optional<WeightId> weight;
  float epsilon = 0;
  std::uint32_t run = 0;         // zero: as many as there are weights, or else all channels
  std::optional<WeightId> bias;  // makes it a LayerNorm
  bool weighs_input = false;     // the weights apply before the norm, and not after it
  // If not zero, it is an L2 clip: a run is scaled by min(1, this / (its length + epsilon)).
  float most_length = 0;
};

enum class RopePairing { kHalf, kAdjacent };  // channel i with i + width / 2; or 2i with 2i + 1

// Rotates 2 * frequencies.size() channels of each head, which may be none.
struct Rope {
  bool operator==(const Rope&) const = default;

  RopePairing pairing = RopePairing::kHalf;
  std::vector<float> frequencies;  // radians a position, with any scaling applied
  float amplitude = 1;
  bool at_end = false;             // they are the head's last channels, and not its first
  std::vector<std::uint8_t> axes;  // if not empty: the position axis that each frequency follows
};

// Something that a sequence keeps: a layer's KV cache, or a recurrent state. A block names the
// slots that it uses, which may be another layer's.
struct Slot {
  enum class Kind {
    kPages,   // paged KV cache: an entry for each `ratio` tokens
    kRing,    // sliding-window KV cache, in the state: an entry for each of the last `window`
    kFloats,  // recurrent state, which each token replaces
    kPicks,   // in the pages: the experts that each token of a sticky sequence was routed to
  };

  Kind kind = Kind::kPages;
  std::uint32_t heads = 1;
  std::uint32_t key_width = 0;  // zero where the value serves as the key
  std::uint32_t value_width = 0;
  std::uint32_t ratio = 1;  // above one only without a key of its own
  std::uint32_t window = 0;
  std::uint64_t floats = 0;
  std::uint32_t picks = 0;  // of a token
};

// Causal and depthwise.
struct Convolution {
  std::uint32_t reach() const { return (taps - 1) * dilation; }

  std::uint32_t channels = 0;
  std::uint32_t taps = 0;
  std::uint32_t dilation = 1;
  WeightId weights = 0;  // [taps][channels]
  SlotId tail = 0;       // its last reach() inputs, oldest first
};

enum class Scoring { kSoftmax, kSigmoid, kSqrtSoftplus };

inline constexpr std::uint32_t kMaxExperts = 4096;  // in a layer
inline constexpr std::uint32_t kMaxExpertGroups = 64;
inline constexpr std::uint32_t kMaxStreams = 16;  // that hyper-connections mix

// Scores all experts, and selects the top k. Ties go to the lower id.
struct Router {
  Linear logits;
  Scoring scoring = Scoring::kSoftmax;
  std::optional<WeightId> selection_bias;  // changes which are selected, and not their weights
  // Experts come from the top_k_groups groups whose two best experts score highest.
  std::uint32_t groups = 1;
  std::uint32_t top_k_groups = 1;
  bool renormalise = false;  // the selected weights sum to 1, before `scale`
  float scale = 1;
  std::uint32_t shared_scores = 0;        // after the routed ones; they weigh the shared experts
  std::vector<std::uint16_t> by_token;    // hash routing, if not empty: [token][top k], ascending
  std::optional<SlotId> picks;            // none where stickiness does not apply
  float stickiness_share = 1;             // of a sequence's, in this layer
  std::optional<WeightId> expert_scales;  // a last factor on each expert's weight
  std::vector<float> span_bias;  // if not empty, the selection bias of rows with an embedding
};

// It serves every token, so it is among the dense weights. Its matrices have no biases.
struct SharedExpert {
  std::uint32_t width = 0;
  Linear gate, down;
  std::optional<Linear> up;      // none where it is interleaved with `gate`, or there is no gating
  std::optional<Linear> weight;  // one row, under a sigmoid
  std::optional<Gating> gating;  // if not the routed experts'
};

// An indexer's first level: the blocks of keys whose best score highest, and the newest block.
struct CandidateBlocks {
  std::uint32_t block_keys = 0;
  std::uint32_t blocks = 0;
  bool is_made_here = false;  // or else the latest layer's that made some are used
  bool is_selection = false;  // there is no second level: all their keys are selected
};

// The part of an n-gram table that one hash head has.
struct TableRange {
  std::uint64_t first_row = 0;
  std::uint64_t rows = 0;
};

}  // namespace larder::kernels::ops
