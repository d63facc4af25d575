// Where a program is cut so that a long prompt can go through it layer by layer: before each
// Experts op. Between two cuts the prompt goes a chunk at a time. At a cut, what a row still needs
// is parked in a record of its own.
#pragma once

#include <vector>

#include "kernels/ops/frame.h"
#include "shared/program/program.h"

namespace larder::program {

struct Cut {
  struct Parked {
    ops::BufferId buffer = 0;
    std::size_t offset = 0, bytes = 0;  // in a record
  };

  const Parked& sum() const { return parked.back(); }

  std::uint32_t stage = 0;
  const ops::Experts* op = nullptr;
  bool has_dropped_rows = false;  // only the rows that want logits come so far
  std::vector<Parked> parked;     // the buffers that are alive across it, and then the op's output
  // If there is one, its output is not parked: it is run again on its input, which is.
  const ops::Normalise* norm = nullptr;
};

// The program must outlive it.
struct Cuts {
  explicit Cuts(const Program& program);

  std::vector<Cut> all;
  std::size_t record_bytes = 0;  // enough at any of them, in whole cache lines
  std::uint64_t hash = 0;        // of what the records hold, and where
};

}  // namespace larder::program
