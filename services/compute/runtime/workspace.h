// What the blocks work with. All layers share its buffers, which are taken at start-up in the sizes
// that the budget counted. One thread uses it; the tasks of that thread's jobs may read it and fill
// their own parts of a buffer.
#pragma once

#include "services/compute/gpu/dense_offload.h"
#include "services/compute/runtime/activations.h"
#include "services/compute/runtime/buffer.h"
#include "services/compute/runtime/cpu.h"
#include "services/compute/runtime/stopwatch.h"
#include "shared/store/client.h"
#include "shared/store/scratch_plan.h"

namespace larder::compute {

struct Workspace {
  Workspace(Cpu& processor, store::Client& client, const families::Model& model)
      : cpu(processor),
        store(client),
        plan(model, client.grant()),
        slots(store::SequenceLayout(model, client.grant().kv_type).slots),
        inputs(cpu, plan.inputs, plan.rows),
        mixing(plan.mixing),
        span_results(plan.span_results),
        router_logits(plan.router_logits),
        gpu_weights(model.plan.dense.size()) {}

  // A norm's weights or a bias, which the loader has made F32.
  const float* vector(families::WeightId id) const {
    return reinterpret_cast<const float*>(store.dense(id).data);
  }

  // `count` rows of each of a block's row_widths().
  template <std::size_t kCount>
  std::array<Rows, kCount> mixer_rows(const std::array<std::uint64_t, kCount>& widths,
                                      std::size_t count) {
    std::array<Rows, kCount> rows;
    float* next = mixing.data();
    for (std::size_t i = 0; i < kCount; next += count * widths[i++])
      rows[i] = {next, count, widths[i]};
    return rows;
  }

  kernels::cuda::Inputs gpu_inputs() const {
    return {inputs.rows().data, inputs.rows().count, inputs.rows().width};
  }

  // These dense weights on the inputs. on_cpu() is given a bit for each that no GPU does.
  template <typename OnCpu>
  void run_dense(std::span<const gpu::DenseUse> uses, const OnCpu& on_cpu) {
    const Stopwatch stopwatch(times.dense_ns);
    offload != nullptr ? offload->run(gpu_inputs(), uses, on_cpu) : on_cpu((1U << uses.size()) - 1);
  }

  Cpu& cpu;
  store::Client& store;
  store::ScratchPlan plan;
  std::vector<store::SlotPlace> slots;
  Activations inputs;
  Buffer<float> mixing, span_results, router_logits;
  wire::WorkTimes times;
  gpu::DenseOffload* offload = nullptr;
  // Each dense weight's number there. A shared expert goes by its down matrix.
  std::vector<std::optional<std::size_t>> gpu_weights;
};

}  // namespace larder::compute
