// A tower as programs. Attention needs all of a view's keys, and merging changes what a row is, so
// the rows go through one pass after another, a tile at a time.
#pragma once

#include "shared/families/parts/tower.h"
#include "shared/program/scratch.h"

namespace larder::program {

struct TowerPass {
  std::size_t rows(std::size_t tokens) const { return tokens * rows_per_token + class_rows; }

  Program program;  // of one section
  Value output;     // empty where it only fills the KV cache, and leaves the rows as they are
  // Its input is so many of the rows before it, joined.
  std::uint32_t joined_rows = 1;
  bool interleaves = false;
  std::optional<families::AddPositions> positions;  // are added to its output
  std::uint32_t rows_per_token = 1;
  std::uint32_t class_rows = 0;       // follow those of the patches
  std::uint32_t attention_width = 0;  // of the queries, if it attends
  std::vector<ops::WeightId> weights;
};

// It points into the tower, which must outlive it.
struct TowerProgram {
  static constexpr std::size_t kMostTileRows = 512;

  explicit TowerProgram(const families::Tower& tower);

  Limits limits(std::size_t tokens, std::size_t threads) const;
  std::uint32_t width() const { return passes.back().output.width; }
  // What the rows of a span take between two passes, at most.
  std::size_t row_floats(std::size_t tokens) const;
  std::size_t pages(std::size_t tokens) const;

  std::vector<TowerPass> passes;
  std::vector<std::uint32_t> merge_sides;     // in order
  std::optional<families::SumLevels> levels;  // gives the first rows, in place of patches
  std::vector<ops::SlotPlace> slots;          // none, or the one that all the layers use in turn
};

}  // namespace larder::program
