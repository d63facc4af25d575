// The blocks through which a token sees those before it.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "kernels/rounding.h"
#include "shared/families/parts/basic.h"

namespace larder::families {

// Makes one key of each group of its slot's `ratio` tokens. The order is projection, pooling, norm,
// RoPE at the group's first position, rounding.
struct Compressor {
  std::uint32_t projected_width() const { return overlaps ? 2 * width : width; }

  std::uint32_t width = 0;
  Linear values;
  std::optional<SlotId> open_group;     // none where the input is pooled already, or need not be
  std::optional<Linear> gates;          // a softmax for each channel; without them, a mean
  std::optional<WeightId> gate_biases;  // for each place in a group
  bool overlaps = false;                // the first half of a projection goes to the next group
  Norm norm;                            // a LayerNorm comes before the pooling
  std::optional<RopePairing> pairing;   // if not the attention's; an indexer's queries follow it
  kernels::Rounding rounding = kernels::Rounding::kNone;
  SlotId slot = 0;
};

// Scalable softmax (SSMax): each head's query is multiplied by slope * log(tokens) + bias.
struct SoftmaxScaling {
  WeightId slopes = 0, biases = 0;
};

// Scores the index keys for a token, and selects the top k. Layers without an indexer of their own
// use the latest selection.
struct Indexer {
  // Of the attention's keys, for its slot's `ratio`.
  std::uint32_t most_seen(std::uint32_t ratio) const {
    return chooses_tokens ? (top_k + 1) * ratio - 1 : top_k;
  }

  std::uint32_t heads = 0;
  std::uint32_t width = 0;
  Linear query;
  std::optional<Norm> query_norm;
  std::optional<Linear> head_weights;
  kernels::Rounding rounding = kernels::Rounding::kNone;  // of the queries
  std::optional<Compressor> keys;                         // none where an earlier layer makes them
  bool keys_from_entries = false;  // they are made of the attention's entries, and not of its input
  SlotId slot = 0;
  std::uint32_t top_k = 0;
  bool chooses_tokens = false;  // a key stands for its group's tokens, and the open group is added
  std::optional<kernels::ops::CandidateBlocks> candidates;
  std::optional<Norm> input_norm;  // of the queries' input
  std::optional<SoftmaxScaling> scaling;
  bool rotates_end = false;  // RoPE takes a head's last channels, unlike the attention's
  bool by_head = false;      // each head selects for one KV head, by its plain dot products
};

// For each head, a mixture of learned curves over the distance to a key. Beyond them it is zero.
struct RelativeBias {
  std::uint32_t curves = 0;
  std::uint32_t extent = 0;
  Linear mixture;
  WeightId table = 0;        // [curves][extent]
  std::optional<Norm> norm;  // of the mixtures
};

// Past `floor` tokens, scores grow by 1 + rate * log(tokens / floor).
struct LengthScaling {
  std::uint32_t floor = 0;
  float rate = 0;
};

// Grouped-query attention (GQA). The order is projection, convolution, norm, clip, RoPE.
struct Attention {
  // With an indexer for each KV head, each has a slot, and they are consecutive.
  std::uint32_t slots() const { return indexer && indexer->by_head ? kv_heads : 1; }

  std::uint32_t heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t key_width = 0;
  std::uint32_t value_width = 0;
  Linear query;
  // Without `value`, the keys' projection serves. Without either, `slot` is an earlier layer's.
  std::optional<Linear> key, value;
  Linear output;
  std::optional<Norm> query_norm, key_norm;
  std::optional<float> clip;  // on queries, keys and values
  Rope rope;
  float scale = 0;
  std::optional<std::uint32_t> window;  // keys seen, the token's own included
  bool ring = false;                    // only the window's keys are kept
  bool gated = false;             // each head's query is followed by a sigmoid gate for its output
  std::optional<WeightId> sinks;  // for each head, one more score, whose value is zero
  std::optional<ResidualConvolution> key_convolution, value_convolution;
  std::optional<RelativeBias> relative_bias;
  std::optional<LengthScaling> length_scaling;
  std::optional<Indexer> indexer;
  SlotId slot = 0;
  std::optional<Norm> value_norm;
  float value_scale = 1;
  std::optional<Linear> row_sinks;  // in place of `sinks`, where they follow from the input
  std::optional<Norm> output_norm;  // before any gate
  std::optional<Linear> gate;       // in place of `gated`, where it is a matrix of its own
  std::uint32_t block_rows = 1;  // in a block head: a sequence's rows, each of which sees them all
  bool sees_images = false;      // an image's tokens see each other, in both directions; no ring
  bool bidirectional = false;    // and so do all of an input's, which comes in one step
};

// Multi-head latent attention (MLA), absorbed: every head's key is the cached latent and one
// rotated part, and its value is the latent.
struct LatentAttention {
  std::uint32_t heads = 0;
  std::uint32_t latent_width = 0;
  std::uint32_t plain_width = 0;  // of a query, before its rotated channels
  std::uint32_t rotated_width = 0;
  std::uint32_t value_width = 0;
  std::uint32_t query_latent_width = 0;  // zero where `query` takes the layer's input
  Linear query_down;
  Norm query_norm;
  Linear query;
  std::optional<Linear> latent;  // none where `slot` is an earlier layer's
  Linear output;
  Norm latent_norm;
  WeightId first_key = 0;    // a matrix for each head, from a query to the latent
  WeightId first_value = 0;  // and from the latent to a value
  Rope rope;
  float scale = 0;
  std::optional<Linear> gate;  // on the values, under a sigmoid
  bool sparse = false;         // it sees only what the latest indexer selected
  std::optional<Indexer> indexer;
  SlotId slot = 0;
  std::optional<WeightId> sinks;
  std::optional<SoftmaxScaling> scaling;
  // In a block head, where `slot` is a ring: a sequence's rows, each of which sees them all.
  std::uint32_t block_rows = 1;
};

// One wide head that is both key and value, for all the queries: a window of tokens, and perhaps
// entries that each stand for a group of them. Its results are rotated back.
struct CompressedAttention {
  std::uint32_t heads = 0;
  std::uint32_t width = 0;
  std::uint32_t query_latent_width = 0;
  Linear query_down, query, key;
  Norm query_norm, key_norm;
  bool normalises_queries = false;  // each head's, with no weights
  Rope rope;
  float scale = 0;
  WeightId sinks = 0;
  kernels::Rounding rounding = kernels::Rounding::kNone;  // of the window's keys
  SlotId window = 0;
  std::optional<SlotId> entries;
  std::optional<Compressor> compressor;  // none where an earlier layer makes them
  bool sparse = false;                   // of the entries, it sees only the latest selection
  std::optional<Indexer> indexer;
  std::uint32_t group_width = 0;
  std::vector<Linear> groups;  // each takes its share of the heads to that width
  Linear output;
  std::uint32_t block_rows = 1;  // in a block head: a sequence's rows, each of which sees them all
};

// The gated delta rule on a matrix for each value head, after a short convolution.
struct DeltaNet {
  struct Input {
    Linear projection;
    Convolution convolution;
  };

  std::uint32_t key_channels() const { return key_heads * key_width; }
  std::uint32_t value_channels() const { return value_heads * value_width; }
  std::uint32_t channels() const { return 2 * key_channels() + value_channels(); }
  std::uint32_t decays() const { return decay_down ? value_heads * key_width : value_heads; }

  std::uint32_t key_heads = 0;
  std::uint32_t value_heads = 0;
  std::uint32_t key_width = 0;
  std::uint32_t value_width = 0;
  bool tiled = false;  // neighbouring value heads take the key heads in turn, and do not share one
  std::vector<Input> inputs;  // queries, keys and values, together or apart
  Linear gate, beta, decay, output;
  // These come first, and are `key_width` wide. With the second, each key channel has its own
  // decay.
  std::optional<Linear> gate_down, decay_down;
  kernels::Gating gating = kernels::Gating::kSilu;
  WeightId decay_bias = 0;
  WeightId decay_rate = 0;               // for each head, below zero
  std::optional<float> least_log_decay;  // times a sigmoid, in place of a softplus
  Norm norm;
  SlotId matrices = 0;
  // Qwen3-Next's matrices have their rows by key head. The one input has the gates after each
  // head's queries, keys and values, and `beta` has the decays after each head's betas.
  bool input_has_gates = false, beta_has_decays = false;
};

// Mamba-2: for each head a matrix that decays and gains B x^T, and is read with C.
struct Mamba {
  std::uint32_t inner_width() const { return heads * head_width; }
  std::uint32_t convolved_width() const { return inner_width() + 2 * groups * state_width; }

  std::uint32_t heads = 0;
  std::uint32_t head_width = 0;
  std::uint32_t groups = 0;  // of heads that share B and C
  std::uint32_t state_width = 0;
  Linear input;  // gives the gates, then x, B and C, and then each head's time step
  Convolution convolution;
  std::optional<WeightId> convolution_bias;
  WeightId step_bias = 0;
  WeightId decay_rate = 0;  // A: for each head, below zero
  WeightId skip = 0;        // D: for each head, a factor on x
  Norm norm;                // after the gate
  Linear output;
  SlotId matrices = 0;
};

using Mixer = std::variant<Attention, LatentAttention, CompressedAttention, DeltaNet, Mamba>;

}  // namespace larder::families
