// The model and the weight segment, as the GPUs see them.
#pragma once

#include "services/compute/gpu/source.h"
#include "services/compute/runtime/resources.h"

namespace larder::compute {

class SegmentSource final : public gpu::Source {
 public:
  explicit SegmentSource(Resources& resources);

  gpu::Plan make_plan();
  // After that: each dense weight's number in the plan, if it has one.
  std::span<const std::optional<std::size_t>> dense_numbers() const { return numbers_; }

  float heat(gpu::ExpertId id) const override { return weights_.heat()[id]; }
  bool is_in_ram(gpu::ExpertId id) const override { return weights_.resident(id); }
  bool hold(gpu::ExpertId id) override { return resources_.store.hold(id); }
  void let_go(gpu::ExpertId id) override { resources_.store.let_go(id); }
  kernels::cuda::Network expert(gpu::ExpertId id) const override;
  void set_in_vram(gpu::ExpertId id, bool in_vram) override;

  std::span<const std::byte> await_weights(const std::stop_token& stop) override;
  void inform(const std::string& line) override;
  void warn(const std::string& line) override;

 private:
  kernels::cuda::Network placed(gpu::ExpertId id, store::Placement placement) const;
  void plan_experts(gpu::Plan& plan) const;
  void plan_dense(gpu::Plan& plan);

  Resources& resources_;
  const store::WeightSegment& weights_;
  std::vector<const families::FeedForward*> networks_;  // each expert's
  std::vector<std::optional<std::size_t>> numbers_;
};

}  // namespace larder::compute
