// Runs experts on the GPUs: those that live in VRAM, and in prefill, where that is faster, all the
// others too. It also owns the back end for dense weights.
#pragma once

#include "services/compute/backends/cuda_backend.h"
#include "services/compute/experts/segment_source.h"
#include "services/compute/experts/tier.h"
#include "services/compute/gpu/expert_batch.h"

namespace larder::compute {

class VramTier final : public Tier {
 public:
  VramTier(Resources& resources, gpu::Options options);

  void start(const ExpertTask& task) override;
  void finish(const ExpertTask& task) override;

  CudaBackend& dense() { return dense_; }
  gpu::Placement& placement() { return placement_; }
  const gpu::Fleet& fleet() const { return fleet_; }

 private:
  using Clock = std::chrono::steady_clock;

  gpu::ExpertId first_of(const ExpertTask& task) const;
  std::span<const gpu::ExpertUse> uses_of(const ExpertTask& task,
                                          std::span<const std::uint32_t> experts);
  bool should_stream(const ExpertTask& task);
  void stream(const ExpertTask& task);
  Clock::time_point working_time() const;

  Resources& resources_;
  SegmentSource source_;
  gpu::Fleet fleet_;
  gpu::Placement placement_;
  gpu::ExpertBatch batch_;
  CudaBackend dense_;
  std::vector<gpu::ExpertUse> uses_;
  bool started_ = false;

  // Streaming against the CPU, by the tokens that an expert has.
  gpu::Races races_;
  gpu::Race* race_ = nullptr;
  std::size_t raced_assignments_ = 0;
  Clock::time_point race_start_;
};

}  // namespace larder::compute
