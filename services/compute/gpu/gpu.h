// One device, checked and with its memory divided: the runner's buffers, staging, the dense
// weights, and the rest for experts. The fleet's background thread makes it, and then hands it to
// the thread that uses the fleet.
#pragma once

#include <memory>
#include <optional>

#include "services/compute/gpu/room.h"
#include "services/compute/gpu/source.h"

namespace larder::compute::gpu {

struct Options {
  std::unique_ptr<cuda::Device> (*open)(int number) = nullptr;
  std::vector<int> numbers;
  std::uint64_t bytes = 0;  // on each device; or else
  double share = 0;         // of what is free there; or else all of that but a margin
  // Whether dense weights and prompts' experts go to the GPUs. Empty: where it measures faster.
  std::optional<bool> offload;
};

// The events that the tier uses.
inline constexpr cuda::Event kPromoted = 0;
inline constexpr cuda::Event kStaged = 1;
inline constexpr cuda::Event kFirstStageUsed = 2;

struct Gpu {
  static constexpr std::size_t kStages = 2;
  static constexpr std::size_t kMostInStage = 8;

  // Throws a cuda::Error if the device cannot serve.
  Gpu(const Plan& plan, const Options& options, int number);

  // Takes those that fit of the dense weights that are still wanted.
  void load_dense(const Plan& plan, std::vector<bool>& wanted);

  std::unique_ptr<cuda::Device> device;
  std::size_t bytes = 0;
  Room room;
  std::optional<cuda::Runner> runner;
  std::byte* landing = nullptr;
  std::byte* staging = nullptr;  // kStages of stage_experts each
  std::size_t stage_experts = 0;
  std::size_t next_stage = 0;
  std::vector<std::byte*> dense;  // for each of the plan's; null if it is not here
  bool in_batch = false;
};

}  // namespace larder::compute::gpu
