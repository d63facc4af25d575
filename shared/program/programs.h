// The programs of one model. They point into its description, which must outlive them.
#pragma once

#include <optional>

#include "shared/families/model.h"
#include "shared/program/program.h"

namespace larder::program {

// Scoring a prompt passes over the output matrix once for this many positions.
inline constexpr std::uint32_t kLogitRows = 16;

struct Programs {
  explicit Programs(const families::Model& model);

  // From tokens to logits, or to the rows that are pooled. For a worker's share, one stage for each
  // layer that it has: the experts, on the input.
  Program main;
  // A draft head's. An MTP head's input is the hidden state before each row, which it replaces
  // with its own, and its first branch alone fills the KV cache. A block head with learned fillers
  // takes a vector and a number: a row starts as that vector, plus that much of its token's
  // embedding. If it has a cell, it leaves the row's hidden state in place of the vector.
  // With blends, the last token's follows that, and the result is hidden states and not logits.
  std::optional<Program> draft;
  // A block head's bias on the logits that follow a token. With a cell, its input is the cell's
  // state, which it replaces, then room for as much again, then what the row has left. With blends,
  // it gives the logits themselves.
  std::optional<Program> pair_bias;
};

}  // namespace larder::program
