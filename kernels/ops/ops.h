// The ops that programs are made of, as plain data. Each works on one row of its values for each
// token of a step. kernels/reference/ops.h defines what they compute. An op may point into the
// model's description, which must outlive it.
#pragma once

#include <bitset>
#include <span>
#include <string_view>
#include <variant>

#include "kernels/gating.h"
#include "kernels/kv_layout.h"
#include "kernels/ops/parameters.h"
#include "kernels/rounding.h"
#include "kernels/weight_type.h"

namespace larder::kernels::ops {

enum class Type : std::uint8_t { kF32, kU32, kU64 };

using BufferId = std::uint32_t;

// Some consecutive channels of a buffer. One of no width stands for an operand that is absent.
struct Value {
  bool empty() const { return width == 0; }
  Value slice(std::uint32_t first, std::uint32_t count) const;
  Value part(std::uint32_t index, std::uint32_t parts) const;  // one of so many equal slices

  BufferId buffer = 0;
  std::uint32_t offset = 0;
  std::uint32_t width = 0;
  Type type = Type::kF32;
};

// What an op needs to compute one row.
enum class Scope {
  kRow,      // that row alone, so a run of such ops needs no barrier
  kHistory,  // the earlier rows of its first input too
  kStep,     // the whole step
  kEngine,   // weights that may be on disk: the op yields to the engine
};

// What lifetimes, fusion and listings follow from. A value changed in place is in both lists.
struct Signature {
  std::string_view name;
  Scope scope;
  std::vector<Value> reads, writes;
  std::uint32_t cost = 1;  // of a channel, against adding one
};

// The activation types that some weights take.
using Forms = std::bitset<kActivationTypeCount>;

// Elementwise ------------------------------------------------------------------------------------

// The token's row of the table, scaled and then normalised.
struct Embed {
  // What picks the row. A table with one row serves both segments.
  enum class By : std::uint8_t { kToken, kPosition, kSegment };
  Signature signature() const { return {"embed", Scope::kRow, {}, {output}, 4}; }
  WeightId table;
  Value output;
  float scale = 1;
  std::optional<Norm> norm;
  bool takes_spans = false;  // a row that comes with an embedding gets that, as it is
  By by = By::kToken;
};

struct TokenIds {
  Signature signature() const { return {"token_ids", Scope::kRow, {}, {output}}; }
  Value output;  // one U64
};

// Fills each row with `numbers`, repeated.
struct Constant {
  Signature signature() const { return {"constant", Scope::kRow, {}, {output}}; }
  std::vector<float> numbers;
  Value output;
};

// Both values have `heads` equal parts. From each, `width` channels go from `from` to `to`.
struct Copy {
  Signature signature() const { return {"copy", Scope::kRow, {input}, {output}}; }
  Value input, output;
  std::uint32_t heads = 1;
  std::uint32_t width = input.width / heads;
  std::uint32_t from = 0, to = 0;
};

// A function of each number, in place.
struct Map {
  enum class Kind {
    kScale,        // times `number`
    kDivide,       // by `number`
    kClamp,        // to within `number` either way
    kAddBias,      // plus `bias`
    kRound,        // to a narrow float, as `rounding` says
    kLengthScale,  // from position `floor` on, times 1 + number * log((position + 1) / floor)
    kLogPosition,  // times log(position + 1)
    kClip,         // to between `least` and `number`
  };
  Signature signature() const;
  Kind kind;
  Value values;
  float number = 0;
  std::uint32_t floor = 0;
  WeightId bias = 0;
  Rounding rounding = Rounding::kNone;
  float least = 0;
};

// In place, each of some equal parts of `values` times its factor. The factors are the row's own,
// or else `weights`.
struct Multiply {
  Signature signature() const { return {"multiply", Scope::kRow, {values, factors}, {values}}; }
  Value values, factors;
  std::optional<WeightId> weights;
};

// The output may be the input.
struct Normalise {
  Signature signature() const { return {"norm", Scope::kRow, {input}, {output}}; }
  Norm norm;
  Value input, output;
};

// The result replaces `gate`. Without `up`, it is the plain activation.
struct Activate {
  Signature signature() const { return {"activate", Scope::kRow, {gate, up}, {gate}, 2}; }
  Gating gating;
  Value gate, up;
};

// Adds `values` to each part of `total`, times that part's weight, or without any, times `scale`.
struct Add {
  Signature signature() const { return {"add", Scope::kRow, {total, values, weights}, {total}}; }
  Value total, values, weights;
  float scale = 1;
};

// The parts of `parts`, each times its weight, added in order.
struct WeightedSum {
  Signature signature() const { return {"weighted_sum", Scope::kRow, {parts, weights}, {output}}; }
  Value parts, weights, output;
};

// Reports the first row that has overflowed.
struct CheckFinite {
  Signature signature() const { return {"check_finite", Scope::kRow, {values}, {}}; }
  Value values;
  bool only_for_logits = false;  // it passes over rows that want none
};

// Matrix products --------------------------------------------------------------------------------

// Several matrices on one input. Each value is a whole buffer.
struct MatMul {
  static constexpr std::size_t kMostWeights = 4;
  Signature signature() const { return {"matmul", Scope::kStep, {input}, outputs}; }
  Value input;
  std::vector<WeightId> weights;
  std::vector<Value> outputs;
  Forms forms;
};

// A matrix for each head, numbered from `first`. It takes the first channels of the head's input,
// and gives the first of its output.
struct HeadMatMul {
  Signature signature() const { return {"head_matmul", Scope::kStep, {input}, {output}}; }
  WeightId first;
  std::uint32_t heads;
  Value input, output;
};

// Attention --------------------------------------------------------------------------------------

// RoPE's cosines and then its sines, at the first position of the row's group of `ratio` tokens.
struct RopeTable {
  Signature signature() const { return {"rope_table", Scope::kRow, {}, {output}, 64}; }
  const Rope* rope;
  std::uint32_t ratio;
  Value output;
};

// Applies RoPE in place to each head, from its channel `first`.
struct Rotate {
  Signature signature() const { return {"rope", Scope::kRow, {values, table}, {values}, 2}; }
  Value values, table;
  std::uint32_t heads, first;
  RopePairing pairing;
  bool inverse = false;
};

// Stores the entry that each row ends in a KV cache. `keys` is absent where the value serves.
struct AppendKv {
  Signature signature() const {
    return {"append_kv", is_ring ? Scope::kStep : Scope::kRow, {keys, values}, {}, 8};
  }
  SlotId slot;
  Value keys, values;
  bool is_ring = false;
};

// One softmax for each query head, over the entries of `slot` and then those of `compressed`. A
// head's value is the first channels of an entry's, as many as the output has.
struct Attend {
  // For each head, a mixture of learned curves over the distance to a key.
  struct Bias {
    WeightId table = 0;  // [curves][extent]
    std::uint32_t extent = 0;
    Value mixtures;  // [heads][curves]
  };
  Signature signature() const {
    return {"attend",
            Scope::kStep,
            {queries, selected, bias.mixtures, keys, values, row_sinks},
            {output}};
  }
  HeadLayout read_layout(CacheType type) const {
    return {type, queries.width / heads, output.width / heads};
  }

  Value queries, output;
  std::uint32_t heads;
  float scale;
  SlotId slot;
  std::optional<SlotId> compressed;
  Value selected;  // from SelectKeys: the only entries of the last slot that are seen
  std::optional<WeightId> sinks;
  Bias bias;
  Value keys, values;            // for a ring, which it appends to first
  std::uint32_t block_rows = 1;  // for a ring: a sequence's rows, if each sees them all
  Value row_sinks;               // in place of `sinks`, where each row has its own
  // If not zero, a span's rows see its later keys in the pages too, and no span is longer.
  std::uint32_t span_rows = 0;
};

// Pools each group of `ratio` tokens by a softmax for each channel, which without gates is a mean.
// The softmax stays open in `state`, and a row that ends no group gets its value so far. If
// `values` is twice as wide as the output, its first half counts towards the next group.
struct Compress {
  Signature signature() const { return {"compress", Scope::kStep, {values, gates}, {output}}; }
  Value values, gates, output;
  std::optional<WeightId> gate_biases;  // [ratio][channels]
  std::uint32_t ratio;
  SlotId state;
};

// An indexer: scores each key by the sum over heads of weight * relu(query . key), and selects the
// top k. The output is their count and then, unless that is all of them, their ascending numbers.
struct SelectKeys {
  Signature signature() const;
  HeadLayout read_layout(CacheType type) const {
    return {type, queries.width / head_weights.width, 0};
  }

  Value queries, head_weights, output;
  SlotId slot;
  std::uint32_t top_k;
  bool selects_tokens = false;  // a key stands for its group's tokens, and the open group is added
  std::optional<CandidateBlocks> blocks;
  Value candidates;
};

// Recurrent mixers -------------------------------------------------------------------------------

struct Convolve {
  Signature signature() const {
    return {"convolve", Scope::kHistory, {input, row_taps}, {output}, convolution.taps};
  }
  Convolution convolution;
  Value input, output;
  Value row_taps;  // [heads][taps], the newest first: added to the weights of a head's channels
};

// In place, x becomes exp(rate * softplus(x)), or exp(least * sigmoid(-rate * x)).
struct Decay {
  Signature signature() const { return {"decay", Scope::kRow, {values}, {values}, 32}; }
  Value values;
  WeightId rates;  // one for each head
  std::uint32_t heads;
  std::optional<float> least;
};

// In place.
struct Softplus {
  Signature signature() const { return {"softplus", Scope::kRow, {values}, {values}, 32}; }
  Value values;
};

// The gated delta rule. Its first three values are slices of one buffer. `betas` has a number for
// each value head, and `decays` one for each value head or for each of its key channels.
struct DeltaRule {
  Signature signature() const {
    return {"delta_rule", Scope::kStep, {queries, keys, values, decays, betas}, {output}};
  }
  Value queries, keys, values, decays, betas, output;
  std::uint32_t key_heads;
  bool tiled;  // neighbouring value heads take the key heads in turn, and do not share one
  SlotId state;
  bool only_adds = false;  // Mamba-2: the state gains beta * value, whatever it recalls
};

// Mixture of experts -----------------------------------------------------------------------------

// In the place of a pick that a row's dials have dropped. These come after the row's other picks,
// of which there is at least one, and have no weight.
inline constexpr std::uint32_t kNoExpert = UINT32_MAX;

// Gives the top k in ascending id, as the row's dials say. It overwrites `logits`, whose shared
// scores become the shared experts' weights. The experts are distinct even if the logits are not
// numbers. With stickiness a sequence's rows go in order, all in the call for the first of them: so
// every row's logits come from an earlier stage, and only a later stage may read the results.
struct Route {
  Signature signature() const {
    return {"route", Scope::kHistory, {logits}, {logits, ids, weights}, ids.width};
  }
  const Router* router;
  Value logits, ids, weights;
  // A prediction stores no picks and takes each row alone, with the picks from before the step.
  bool is_prediction = false;
};

// The selected experts' weighted sum, in ascending id. The other work here fills the time while
// they are read from disk.
struct Experts {
  // The next layer's router on this layer's input, as a prediction of what to prefetch.
  struct Lookahead {
    std::uint32_t layer = 0;
    bool only_in_decode = false;  // hardly a row of a prompt reaches that layer
    MatMul logits;
    std::optional<Route> route;  // none for a dense layer
  };
  Signature signature() const;

  std::uint32_t layer = 0;  // among those that have experts
  std::uint32_t top_k = 1;
  std::uint32_t width = 0;
  // An expert is gate, up and down; or gate and up interleaved, and down; or up and down.
  std::uint32_t matrices = 3;
  Gating gating;
  std::vector<WeightId> biases;  // none, or for each matrix: [expert][row]
  Value input, ids, weights, output;
  float scale = 1;  // the weight of a dense layer's one expert, which has no ids

  Value hidden;  // the input of what follows, if that is not `input`
  std::vector<SharedExpert> shared;
  std::vector<Value> shared_outputs;
  std::optional<Lookahead> lookahead;
  Forms input_forms, hidden_forms, down_forms;
  bool is_repeat = false;           // a later pass of a loop, which traces leave out
  std::optional<Norm> result_norm;  // of each routed expert's result, before its weight
};

// Residual streams -------------------------------------------------------------------------------

// Turns logits into the weights of manifold-constrained hyper-connections (mHC), in place: those
// that read the streams and, if there are more, those that write and the matrix that mixes them.
// Without that matrix, those that write have `epsilon` added too.
struct HyperWeights {
  Signature signature() const { return {"hyper_weights", Scope::kRow, {logits}, {logits}, 64}; }
  Value logits;
  std::uint32_t streams;
  WeightId biases, scales;
  float epsilon;
  std::uint32_t sinkhorn_rounds;
  float most_write = 2;
};

// In place, by a matrix [from][to].
struct MixStreams {
  Signature signature() const {
    return {"mix_streams", Scope::kRow, {values, matrix}, {values}, 4};
  }
  Value values, matrix;
  std::uint32_t streams;
};

// Attention over depth: a softmax over the streams of query . norm(stream) * scale.
struct DepthWeights {
  Signature signature() const { return {"depth_weights", Scope::kRow, {values}, {spare, output}}; }
  Norm norm;
  WeightId query;
  Value values, spare, output;
  float scale = 1;
};

// N-gram tables ----------------------------------------------------------------------------------

inline constexpr std::uint64_t kNoRow = UINT64_MAX;  // is looked up as zeros

// For each head, the row of the n-gram that ends at the token. A hash is the XOR of each token
// times its multiplier, the newest first.
struct HashNgrams {
  Signature signature() const { return {"hash_ngrams", Scope::kRow, {}, {output}, 16}; }
  std::span<const std::uint32_t> folded_tokens;  // if not empty: what each token counts as
  std::span<const std::uint64_t> multipliers;
  std::span<const TableRange> heads;  // as many for each length, from two up
  std::uint32_t filler;               // stands for the tokens before the first
  bool ends_at_filler;                // and for those before another filler
  SlotId history;
  Value output;
  bool skips_spans = false;  // a row with an embedding gets kNoRow, and n-grams start anew after it
};

// Reads rows of a table on disk. It comes twice: early and without an output, to ask for them.
struct LookUp {
  Signature signature() const { return {"look_up", Scope::kEngine, {rows}, {output}}; }
  std::uint32_t table;
  Value rows, output;
};

// Each stream's key becomes `value` times sigmoid(signed sqrt(key . query / sqrt(width))).
struct GateByMatch {
  Signature signature() const {
    return {"gate_by_match", Scope::kRow, {keys, queries, value}, {keys}};
  }
  Value keys, queries, value;
};

using Op =
    std::variant<Embed, Constant, Copy, Map, Normalise, Activate, Add, WeightedSum, CheckFinite,
                 MatMul, HeadMatMul, RopeTable, Rotate, AppendKv, Attend, Compress, SelectKeys,
                 Convolve, Decay, DeltaRule, Route, Experts, HyperWeights, MixStreams, DepthWeights,
                 HashNgrams, LookUp, GateByMatch, TokenIds, Multiply, Softplus>;

// Without the operands that are absent.
Signature signature(const Op& op);

}  // namespace larder::kernels::ops
