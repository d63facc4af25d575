// Several experts in one job: gate, up, their biases and the activation, and then perhaps down. The
// task that completes a block of activations prepares it, and an expert's down matrix waits for
// that expert alone. Only the thread that runs the layer uses it.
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

  using AfterDown = std::function<void(const Tile&)>;

  GateWave(Cpu& cpu, std::size_t most_experts);

  static std::size_t capacity(std::size_t width);  // in experts

  void begin(const program::ExpertSpace& space, std::size_t width, kernels::Gating gating);
  // On these rows of the inputs, or with none on all. An `up` of no rows is absent: then `gate`
  // has both interleaved if it is twice the width, and otherwise there is no gating.
  void add(Activations& inputs, std::span<const std::uint32_t> rows, const Half& gate,
           const Half& up, kernels::WeightType down_type);
  // The down product of the expert that was added at `index`. Its inputs are there after run().
  kernels::Product down(std::size_t index, const kernels::Matrix& weights,
                        const Rows& output) const;

  // `downs` has none, or one for each expert. `after_down` is called with each of their tiles, and
  // may use the tallies of the CPU's second room.
  void run(std::span<const kernels::Product> downs = {}, const AfterDown& after_down = {});

 private:
  struct Member {
    const float *gate_bias, *up_bias;
    std::size_t first_row;  // of the activations
    kernels::ActivationType form;
  };

  std::span<Tally> tallies_of(std::size_t index) const;
  void multiply(const kernels::Product& part, const float* bias, std::size_t first_row) const;
  void run_apart(const Tile& tile) const;
  void run_interleaved(const Tile& tile) const;
  void prepare_completed(const Tile& channels) const;

  Cpu& cpu_;
  const program::ExpertSpace* space_ = nullptr;
  Rows activated_;
  kernels::Gating gating_;
  std::vector<kernels::Product> gates_, ups_;
  std::vector<Member> members_;
};

}  // namespace larder::compute
