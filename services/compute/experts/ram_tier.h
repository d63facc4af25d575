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

  void start(const ExpertTask& task) override;
  void finish(const ExpertTask& task) override;

  // Called by tasks, for `count` channels of a row from `first`, once all its results have them.
  using AddResults = std::function<void(std::size_t row, std::size_t first, std::size_t count)>;
  // If all of a decode step's experts are in the lease and whole, it runs them in one job that adds
  // up their results too. Otherwise it does nothing, and returns false.
  bool finish_and_add(const ExpertTask& task, const AddResults& add);

  // A shared expert, on all the inputs.
  void run(const program::ExpertSpace& space, kernels::Gating gating,
           const ops::SharedExpert& expert, Activations& inputs, const Rows& output);

 private:
  using Ids = std::span<const std::uint32_t>;

  std::size_t choose_wave(const ExpertTask& task, Ids ready);
  bool is_whole(const ExpertTask& task, Ids experts) const;
  void add_gates(const ExpertTask& task);
  void list_downs(const ExpertTask& task, Ids experts);
  void run_whole_wave(const ExpertTask& task, const GateWave::AfterDown& after_down = {});
  void run_arriving_wave(const ExpertTask& task);

  Resources& resources_;
  GateWave gates_;
  std::vector<std::uint32_t> wave_;  // ascending
  std::vector<kernels::Product> products_;
  // The last layer that was started, and the pool's barriers as it first was.
  std::optional<std::uint32_t> last_layer_;
  std::uint64_t barriers_before_ = 0;
};

}  // namespace larder::compute
