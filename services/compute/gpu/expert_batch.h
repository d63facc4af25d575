// One layer's experts on the GPUs: those that live there, and those that pass through staging. The
// VRAM tier owns it, on the fleet's thread.
#pragma once

#include "services/compute/gpu/placement.h"

namespace larder::compute::gpu {

struct ExpertUse {
  ExpertId id = 0;
  std::span<const std::uint32_t> rows;  // of the inputs
  float* results = nullptr;
};

class ExpertBatch {
 public:
  ExpertBatch(Fleet& fleet, const Placement& placement);

  // Queues these, which were in VRAM, and gives up any earlier batch. All of a batch are of a kind.
  void begin(const cuda::Inputs& inputs, std::span<const ExpertUse> hits);

  // How many stage() takes at a time. Zero if it cannot take this expert.
  std::size_t stage_capacity(ExpertId id) const;

  // Queues these, which are leased, and returns once their bytes have left RAM.
  void stage(std::span<const ExpertUse> uses);

  void close() { fleet_.close_batches(); }

  // Waits for the results. Returns the experts that have none, because their device failed.
  std::span<const ExpertId> collect();

 private:
  struct Given {
    ExpertId id;
    std::size_t gpu;
    std::size_t tokens;
  };

  void stage_on(std::size_t index, std::span<const ExpertUse> uses);
  void give(std::size_t index, const ExpertUse& use, const std::byte* place);

  Fleet& fleet_;
  const Placement& placement_;
  cuda::Inputs inputs_;
  std::size_t next_gpu_ = 0;
  std::vector<cuda::Task> tasks_;
  std::vector<Given> given_;
  std::vector<ExpertId> lost_;
};

}  // namespace larder::compute::gpu
