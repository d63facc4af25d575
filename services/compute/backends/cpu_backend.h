// Runs ops on the thread pool, with this CPU's kernels. A stage of row ops is one job.
#pragma once

#include "services/compute/runtime/activations.h"
#include "services/compute/runtime/backend.h"
#include "shared/wire/messages.h"

namespace larder::compute {

class CpuBackend final : public Backend {
 public:
  CpuBackend(Cpu& cpu, wire::WorkTimes& times) : cpu_(cpu), times_(times) {}

  const program::Device& device() const override { return program::kCpu; }
  void run(std::span<const program::Stage> stages, const Job& job) override;

 private:
  Cpu& cpu_;
  wire::WorkTimes& times_;
};

// Those of the op's matrices that have a bit in `wanted`, in one job.
void multiply(Cpu& cpu, const ops::MatMul& op, const ops::Frame& frame, Activations& inputs,
              unsigned wanted = ~0U);

// cpu_attention.cc. `carver` has the op's workspace.
void run_on(Cpu& cpu, const ops::AppendKv& op, const Job& job, ops::Carver& carver);
void run_on(Cpu& cpu, const ops::Attend& op, const Job& job, ops::Carver& carver);
void run_on(Cpu& cpu, const ops::SelectKeys& op, const Job& job, ops::Carver& carver);

}  // namespace larder::compute
