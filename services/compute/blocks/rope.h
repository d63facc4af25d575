// A step's rotations, worked out once for all the layers that share a Rope.
#pragma once

#include <optional>

#include "services/compute/runtime/step.h"
#include "services/compute/runtime/workspace.h"

namespace larder::compute {

class Rotations {
 public:
  using Pairing = std::optional<families::RopePairing>;

  explicit Rotations(Workspace& workspace);

  // Call it when the step changes.
  void forget() { rope_ = nullptr; }

  void prepare(const Step& step, const families::Rope& rope);

  // `heads` of `head_width` channels each, at the position of the step's `row`. A `pairing` stands
  // in for the prepared RoPE's.
  void rotate(std::size_t row, float* values, std::size_t heads, std::size_t head_width,
              Pairing pairing = {}) const;
  void rotate_back(std::size_t row, float* values, std::size_t heads, std::size_t head_width) const;
  // One head, to any position.
  void rotate_to(std::size_t position, float* values, std::size_t head_width,
                 Pairing pairing) const;

 private:
  void fill(std::size_t position, float* turns) const;
  void turn(const float* turns, float direction, float* values, std::size_t heads,
            std::size_t head_width, Pairing pairing) const;

  Cpu& cpu_;
  Buffer<float> buffer_;
  Rows table_;  // cosines, then sines
  const families::Rope* rope_ = nullptr;
};

}  // namespace larder::compute
