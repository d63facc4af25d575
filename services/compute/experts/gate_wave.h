// The first half of several experts, in one job: gate, up, their biases and the activation. Only
// the thread that runs the layer uses it.
#pragma once

#include <vector>

#include "services/compute/runtime/activations.h"

namespace larder::compute {

class GateWave {
 public:
  struct Half {
    kernels::Matrix weights;
    const float* bias = nullptr;
  };

  GateWave(Cpu& cpu, std::size_t most_experts);

  void begin(const program::ExpertSpace& space, std::size_t width, kernels::Gating gating);
  // On these rows of the inputs, or with none on all. An `up` of no rows is absent: then `gate`
  // has both interleaved if it is twice the width, and otherwise there is no gating.
  void add(Activations& inputs, std::span<const std::uint32_t> rows, const Half& gate,
           const Half& up);
  // The results, in the order in which their rows were added.
  Activations run();

 private:
  void multiply(const kernels::Product& part, const float* bias, std::size_t first_row) const;
  void run_apart(const Tile& tile) const;
  void run_interleaved(const Tile& tile) const;

  Cpu& cpu_;
  const program::ExpertSpace* space_ = nullptr;
  Rows activated_;
  kernels::Gating gating_;
  std::vector<kernels::Product> gates_, ups_;
  std::vector<std::pair<const float*, const float*>> biases_;
};

}  // namespace larder::compute
