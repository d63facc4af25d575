// A tower: what turns an image's patches, or a sound's frames, into embeddings for the prompt. It
// is a list of steps over rows. Its WeightIds count its own weights, and not the model's.
#pragma once

#include <array>
#include <variant>

#include "shared/families/parts/basic.h"
#include "shared/media/recipe.h"

namespace larder::families {

struct Clip {
  float least = 0, most = 0;
};

struct Projection {
  Linear linear;
  std::optional<WeightId> twin;  // a second matrix on the same input, whose result is added
  std::optional<Clip> input_clip, output_clip;
};

// down(activation(gate(x)) * up(x)). Without `up` it is a plain MLP.
struct TowerNetwork {
  Projection gate;
  std::optional<Projection> up;
  Projection down;
  kernels::Gating gating;
};

// A vision transformer's layer: attention over all of a view's patches, and then a network, each
// with a pre-norm and a residual sum.
struct VisionBlock {
  Norm attention_norm;
  Projection query, key, value, output;
  std::uint32_t heads = 0, kv_heads = 0;
  std::optional<Norm> query_norm, key_norm, value_norm;  // one head wide
  float scale = 0;
  std::optional<Norm> attention_post_norm;
  Norm network_norm;
  TowerNetwork network;
  std::optional<Norm> network_post_norm;
  std::optional<WeightId> attention_scales, network_scales;  // LayerScale, just before each sum
};

// Adds a learned embedding of each patch's place. It comes before any Merge.
struct AddPositions {
  enum class Kind {
    kBilinear,         // a square table, stretched so that its corners meet the grid's
    kBilinearToEdges,  // a square table, stretched so that its edges do
    kBicubic,          // likewise
    kByAxis,  // a row for the patch's column, plus one for its row from the table's second half
    kByAxisInTurn,  // the same, where the table has a column's and a row's in turn
  };
  Kind kind;
  WeightId table;  // in rows as it is stored
  // If there are any, their sum is one more row, until the first Merge. For RoPE it lies at zero,
  // and the patches count from one.
  std::vector<WeightId> class_token;
};

// Each square of side * side rows becomes one row.
struct Merge {
  enum class Kind {
    kJoin,        // one after another, in reading order
    kInterleave,  // channel by channel, as a convolution's weights lie
    kMean,
  };
  std::uint32_t side;
  Kind kind = Kind::kJoin;
};

// Each row, so many times over: a still image as several frames.
struct Repeat {
  std::uint32_t times;
};

// x * factor, minus `bias`, times `scales`.
struct Standardise {
  float factor = 1;
  std::optional<WeightId> bias, scales;
};

// Each of a row's numbers picks one of its own `levels` rows of the table, and those are summed.
struct SumLevels {
  WeightId table;  // in rows as it is stored
  std::uint32_t levels;
};

using TowerStep = std::variant<Projection, Norm, kernels::Gating, TowerNetwork, VisionBlock,
                               AddPositions, Merge, Repeat, Standardise, SumLevels>;

// How pixels become the first rows.
struct Patching {
  std::uint32_t side = 0;
  std::uint32_t frames = 1;    // copies of each channel, for a convolution over time too
  bool channels_last = false;  // [y][x][channel], and not [channel][frame][y][x]
  // A level from 0 to 255 becomes (level / 255 - mean) / deviation.
  std::array<float, 3> mean{}, deviation{1, 1, 1};
  float padding = 0;           // the level beyond a view's pixels
  bool pads_at_merge = false;  // patches beyond those are left out, and merged as rows of zeros
};

// Learned rows in an image's span: before it, after each line of its grid, and after it.
struct Delimiters {
  static std::uint64_t tokens(std::uint64_t columns, std::uint64_t rows) {
    return (columns + 1) * rows + 2;
  }

  WeightId first, line_end, last;
};

// RoPE on each head of queries and keys, from one of its channels. A patch's axes are 0 for
// time, which is zero, 1 for its row and 2 for its column.
struct TowerRope {
  Rope rope;
  std::uint32_t first = 0;
};

// The language model's layers in which an image's tokens see each other in both directions.
enum class Bidirectional { kNowhere, kInWindows, kEverywhere };

struct Tower {
  std::vector<checkpoint::File> files;
  std::vector<DenseWeight> weights;
  Patching patching;  // for an image
  std::vector<TowerRope> ropes;
  std::vector<TowerStep> steps;
  std::optional<Delimiters> delimiters;
  // For its rows, in place of the model's own: none, or one for each of the model's layers.
  std::vector<std::vector<float>> selection_biases;
  std::uint32_t most_tokens = 0;  // of one span
  std::uint32_t token = 0;        // stands for its rows wherever the model goes by token id
  Bidirectional bidirectional = Bidirectional::kNowhere;
};

// What a model takes in beside text. A tower is there exactly if its recipe is.
struct Senses {
  std::optional<media::Sight> sight;
  std::optional<Tower> vision;
  std::string why_blind;  // a clause for users, such as "it has no vision tower"
  std::optional<media::Hearing> hearing;
  std::optional<Tower> audio;
  std::string why_deaf;
  bool is_refused = false;  // a tower was found, and `why_blind` says what is wrong with it
};

}  // namespace larder::families
