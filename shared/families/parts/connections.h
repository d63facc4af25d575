// How a block reads the residual stream, and writes to it. The stream has one lane or several.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "shared/families/parts/basic.h"

namespace larder::families {

inline constexpr std::uint32_t kMaxStreams = 16;

// Reads the lanes by the weights that the stream carries, and adds to the first.
struct PlainResidual {};

// From all the lanes come weights to read them by, weights to write by, and a doubly stochastic
// matrix that mixes them. The last junction has only the first.
struct HyperConnection {
  Linear weights;
  WeightId biases = 0;
  WeightId scales = 0;  // one for each of the three
  float epsilon = 0;
  std::uint32_t rounds = 0;  // of Sinkhorn's
  bool reads_late = false;   // its weights for reading are carried to the next junction
};

// The norm comes first, lane by lane. The input is the lanes' mean under a gate for each channel.
struct GatedHyperConnection {
  std::uint32_t rank = 0;
  Linear down, up;
  std::optional<Linear> write_gates;  // none in the last junction
};

// The first lane is the sum so far, and the others are earlier sums. The input attends to them all.
struct AttentionResidual {
  std::uint32_t earlier = 0;
  Norm key_norm;
  WeightId query = 0;
  bool starts_sum = false;  // after reading, the sum so far becomes an earlier one
};

struct Connection {
  Norm norm;
  std::variant<PlainResidual, HyperConnection, GatedHyperConnection, AttentionResidual> streams;
  std::optional<Convolution> convolution;  // on the block's result, and added to it
};

// Looks up the n-grams that end at a token, and adds what it finds to each lane that agrees.
struct NgramMemory {
  struct Head {
    std::uint64_t first_row = 0;
    std::uint64_t rows = 0;
  };

  std::uint32_t table = 0;                   // index into LoadPlan::tables
  std::vector<std::uint32_t> folded_tokens;  // if not empty: what each token counts as
  std::uint32_t filler = 0;                  // stands for the tokens before the first
  bool ends_at_filler = false;               // and for those before another filler
  // A hash is the XOR of each token times its multiplier, the newest first.
  std::vector<std::uint64_t> multipliers;
  std::vector<Head> heads;  // as many for each length, from two up
  SlotId tokens = 0;
  Linear key, value;
  Norm key_norm, query_norm;
  std::optional<Convolution> convolution;  // of what is added, after the norm below
  Norm convolution_norm;
};

}  // namespace larder::families
