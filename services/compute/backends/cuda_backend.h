// Runs matmuls on the GPUs that hold their weights. The CPU takes those that no GPU holds, that
// are faster there, or whose GPU has failed.
#pragma once

#include "services/compute/backends/cpu_backend.h"
#include "services/compute/gpu/dense_offload.h"
#include "services/compute/runtime/stopwatch.h"

namespace larder::compute {

inline kernels::cuda::Inputs gpu_inputs(const Rows& rows) {
  assert(rows.stride == rows.width);
  return {rows.data, rows.count, rows.width};
}

class CudaBackend final : public Backend {
 public:
  // `numbers` has each dense weight's in the fleet's plan. A shared expert goes by its down matrix.
  CudaBackend(gpu::Fleet& fleet, std::span<const std::optional<std::size_t>> numbers, Cpu& cpu,
              wire::WorkTimes& times)
      : offload_(fleet), numbers_(numbers), cpu_(cpu), times_(times) {}

  const program::Device& device() const override { return program::kCuda; }

  void run(std::span<const program::Stage> stages, const Job& job) override {
    const Stopwatch stopwatch(times_.dense_ns);
    for (const program::Stage& stage : stages) {
      const auto& op = std::get<ops::MatMul>(stage.ops.front());
      ops::Carver carver = job.frame.workspace(stage.workspace);
      Activations inputs(cpu_, {op.forms, job.limits.rows, op.input.width, carver},
                         job.frame.view(op.input));
      std::array<gpu::DenseUse, gpu::kMostTogether> uses;
      for (std::size_t i = 0; i < op.weights.size(); ++i)
        uses.at(i) = {numbers_[op.weights[i]], job.frame.view(op.outputs[i]).data};
      offload_.run(gpu_inputs(inputs.rows()), std::span(uses).first(op.weights.size()),
                   [&](unsigned rest) { multiply(cpu_, op, job.frame, inputs, rest); });
    }
  }

  bool holds(const ops::SharedExpert& expert) const {
    return offload_.holds(numbers_[expert.down.weight]);
  }

  template <typename OnCpu>
  void run(const ops::SharedExpert& expert, const Rows& inputs, const Rows& output,
           const OnCpu& on_cpu) {
    const gpu::DenseUse use{numbers_[expert.down.weight], output.data};
    offload_.run(gpu_inputs(inputs), {&use, 1}, [&](unsigned) { on_cpu(); });
  }

 private:
  gpu::DenseOffload offload_;
  std::span<const std::optional<std::size_t>> numbers_;
  Cpu& cpu_;
  wire::WorkTimes& times_;
};

}  // namespace larder::compute
