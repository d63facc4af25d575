// How a branch reads the residual stream and writes to it. With hyper-connections, there are
// several streams.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "shared/families/parts/basic.h"

namespace larder::families {

using kernels::ops::kMaxStreams;

// Adds to the first stream. Several are read by the weights that they carry.
struct PlainResidual {};

// mHC: from all the streams come weights to read them by, weights to write by, and a doubly
// stochastic matrix that mixes them. The final connection has only the first.
struct HyperConnection {
  Linear weights;
  WeightId biases = 0;
  WeightId scales = 0;  // one for each of the three
  float epsilon = 0;
  std::uint32_t rounds = 0;  // of Sinkhorn's algorithm
  bool reads_late = false;   // its weights for reading are carried to the next connection
};

// Each stream is normalised first. The input is their mean under a gate for each channel.
struct GatedHyperConnection {
  Linear down, up;
  std::optional<Linear> write_gates;  // none in the final connection
};

// Attention over depth. The first stream is the sum so far, and the others are earlier sums.
struct AttentionResidual {
  std::uint32_t earlier = 0;
  Norm key_norm;
  WeightId query = 0;
  bool starts_sum = false;  // after reading, the sum so far becomes an earlier one
};

struct Connection {
  std::optional<Norm> norm;  // of the block's input
  std::variant<PlainResidual, HyperConnection, GatedHyperConnection, AttentionResidual> streams;
  std::optional<Convolution> convolution;  // of the block's result, and added to it
  std::optional<Norm> post_norm;           // of the result, after that
};

// Looks up the n-grams that end at a token, and adds what it finds to each stream that agrees.
struct NgramMemory {
  std::uint32_t table = 0;                   // index into LoadPlan::tables
  std::vector<std::uint32_t> folded_tokens;  // if not empty: what each token counts as
  std::uint32_t filler = 0;                  // stands for the tokens before the first
  bool ends_at_filler = false;               // and for those before another filler
  // A hash is the XOR of each token times its multiplier, the newest first.
  std::vector<std::uint64_t> multipliers;
  std::vector<kernels::ops::TableRange> heads;  // as many for each length, from two up
  SlotId tokens = 0;
  Linear key, value;
  Norm key_norm, query_norm;
  std::optional<Convolution> convolution;  // of what is added, after the norm below
  Norm convolution_norm;
};

}  // namespace larder::families
