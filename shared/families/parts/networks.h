// A layer's feed-forward block.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/kernels.h"
#include "shared/families/parts/basic.h"

namespace larder::families {

enum class Scoring { kSoftmax, kSigmoid, kSqrtSoftplus };

// Scores all experts, then takes the best ExpertLayer::picks.
struct Router {
  Linear logits;
  Scoring scoring = Scoring::kSoftmax;
  std::optional<WeightId> selection_bias;  // changes the picks, and not their weights
  // Picks come from the groups whose two best experts score highest.
  std::uint32_t groups = 1;
  std::uint32_t top_k_groups = 1;
  bool renormalise = false;  // the picked weights sum to 1, before `scale`
  float scale = 1;
  std::uint32_t shared_scores = 0;      // after the routed ones; they weigh the shared experts
  std::vector<std::uint16_t> by_token;  // if not empty: each token's picks, ascending
};

inline constexpr std::uint32_t kMaxExpertGroups = 64;

// It serves every token, so it is among the dense weights.
struct SharedExpert {
  std::uint32_t width = 0;
  Linear gate, down;
  std::optional<Linear> up;      // none where its rows and the gate's take turns
  std::optional<Linear> weight;  // one row, under a sigmoid
};

// The routed experts work in a space of their own, and their sum comes back from it.
struct LatentMoe {
  std::uint32_t width = 0;
  Linear in, out;
  std::optional<Norm> norm;  // of the sum
};

// Gated experts: those of the load plan's layer with the same index.
struct FeedForward {
  std::optional<Router> router;  // none in a dense layer
  std::uint32_t width = 0;
  kernels::Gating gating = kernels::Gating::kSilu;
  bool interleaved = false;      // gate and up rows take turns in one part
  std::vector<WeightId> biases;  // none, or for each part: [expert][row]
  float dense_scale = 1;         // on a dense layer's result
  std::vector<SharedExpert> shared;
  std::optional<LatentMoe> space;
};

}  // namespace larder::families
