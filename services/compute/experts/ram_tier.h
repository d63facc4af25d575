// Runs experts on the CPU, in place in the weight segment. Those that are there run in waves while
// the others arrive, and each is unpinned as soon as it is done. A wave starts as soon as its
// experts have all but their last matrix.
#pragma once

#include "services/compute/experts/gate_wave.h"
#include "services/compute/experts/tier.h"

namespace larder::compute {

class RamTier final : public Tier {
 public:
  explicit RamTier(Resources& resources);

  void start(const ExpertTask& /*task*/) override {}
  void finish(const ExpertTask& task) override;

  // A shared expert, on all the inputs.
  void run(const program::ExpertSpace& space, kernels::Gating gating,
           const ops::SharedExpert& expert, Activations& inputs, const Rows& output);

 private:
  using Ids = std::span<const std::uint32_t>;

  void choose_wave(const ExpertTask& task, Ids ready);
  Activations run_gates(const ExpertTask& task);
  void run_downs(const ExpertTask& task, Ids experts, Activations& activated);

  Resources& resources_;
  GateWave gates_;
  std::vector<std::uint32_t> wave_;  // ascending
  std::vector<kernels::Product> products_;
};

}  // namespace larder::compute
