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
// stochastic matrix that mixes them. The final connection has only the first, and Hy4's lack the
// matrix.
struct HyperConnection {
  Linear weights;
  WeightId biases = 0;
  WeightId scales = 0;  // one for each of the three
  float epsilon = 0;
  std::uint32_t rounds = 0;  // of Sinkhorn's algorithm
  bool reads_late = false;   // its weights for reading are carried to the next connection
  float most_write = 2;
};

// Each stream is normalised first. The input is their mean under a gate for each channel.
struct GatedHyperConnection {
  Linear down, up;
  std::optional<Linear> write_gates;  // none in the final connection
};

// In a later pass of a loop, blends an input x with a message m from the pass before. Both gates
// come from the two, normalised: x - tanh(forget) * x + tanh(gain) * m.
struct MessageGate {
  WeightId query = 0;  // for attention over that pass's sums
  Norm norm;
  Linear down, forget, gain;
};

// Attention over depth. The first stream is the sum so far, and the others are earlier sums.
struct AttentionResidual {
  struct Input {
    std::optional<WeightId> query;  // without one, it is the sum so far
    std::optional<Norm> norm;       // if not the connection's
    std::optional<MessageGate> message;
  };

  std::uint32_t earlier = 0;
  Norm key_norm;
  std::vector<Input> inputs;  // one, or one each for attention's queries, keys and values
  bool starts_sum = false;    // after reading, the sum so far becomes an earlier one
  bool mixes_keys = false;    // the normalised sums, and not the sums themselves
  float scale = 1;            // of the scores
  // In a later pass of a loop: how many sums the pass before made. They are the last streams.
  std::uint32_t messages = 0;
  // Before reading, those sums move there, and the sum so far is again what it was before the loop.
  bool starts_pass = false;
};

struct Connection {
  std::optional<Norm> norm;  // of the block's input
  std::variant<PlainResidual, HyperConnection, GatedHyperConnection, AttentionResidual> streams;
  std::optional<ResidualConvolution> convolution;  // of the block's result
  std::optional<Norm> post_norm;                   // of the result, after that
  // Factors for each channel, or one for all: on the stream and on the result, and on their sum.
  std::optional<WeightId> kept, added, sum_scale;
  std::optional<Norm> sum_norm;  // of the stream itself, last of all
};

// Gemma's per-layer embeddings: each layer gets its part of the token's row in a table on disk,
// together with its part of a projection of the embedding.
struct LayerEmbeddings {
  std::uint32_t table = 0;  // index into LoadPlan::tables
  Linear projection;
  Norm norm;  // of a part
};

// Looks up the n-grams that end at a token, and adds what it finds to each stream that agrees.
struct NgramMemory {
  std::uint32_t table = 0;                   // index into LoadPlan::tables
  std::vector<std::uint32_t> folded_tokens;  // if not empty: what each token counts as
  std::uint32_t filler = 0;                  // stands for the tokens before the first
  bool ends_at_filler = false;               // and for those before another filler
  bool skips_spans = false;  // their rows gain nothing, and n-grams start anew after them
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
