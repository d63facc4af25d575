// Dense weights on the GPUs. Each shape is raced against the CPU, and one that is of no use in VRAM
// leaves its room to the experts. The VRAM tier owns it, on the fleet's thread.
#pragma once

#include <chrono>

#include "services/compute/gpu/fleet.h"
#include "services/compute/gpu/race.h"

namespace larder::compute::gpu {

struct DenseUse {
  std::optional<std::size_t> weight;  // in the plan's dense weights, if it is there
  float* results = nullptr;
};

class DenseOffload {
 public:
  explicit DenseOffload(Fleet& fleet);

  bool holds(std::optional<std::size_t> weight) const { return home_of(weight).has_value(); }

  // Runs each on all the inputs. Those that no GPU does go to on_cpu(), as a bit for each, while
  // the GPUs work or after they have failed. No batch of experts may be open.
  template <typename OnCpu>
  void run(const cuda::Inputs& inputs, std::span<const DenseUse> uses, const OnCpu& on_cpu) {
    const Clock::time_point start = Clock::now();
    if (const unsigned rest = begin(inputs, uses); rest != 0) on_cpu(rest);
    if (const unsigned lost = collect(inputs.tokens); lost != 0) on_cpu(lost);
    judge(inputs.tokens, uses, Clock::now() - start);
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<std::size_t> home_of(std::optional<std::size_t> weight) const;
  unsigned begin(const cuda::Inputs& inputs, std::span<const DenseUse> uses);
  unsigned collect(std::size_t tokens);
  void judge(std::size_t tokens, std::span<const DenseUse> uses, Clock::duration time);

  Fleet& fleet_;
  std::vector<std::uint32_t> every_row_;
  // For each kind of first weight, and number of weights.
  std::vector<std::array<Races, kMostTogether>> races_;
  Races* racing_ = nullptr;
  std::vector<unsigned> given_;  // for each device, a bit for each use
};

}  // namespace larder::compute::gpu
