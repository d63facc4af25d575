#include "services/compute/backends/cpu_backend.h"

#include "kernels/reference/ops.h"
#include "services/compute/runtime/stopwatch.h"

namespace larder::compute {
namespace {

namespace reference = kernels::reference;

void run_on(Cpu& cpu, const ops::MatMul& op, const Job& job, ops::Carver& carver) {
  Activations inputs(cpu, {op.forms, job.limits.rows, op.input.width, carver},
                     job.frame.view(op.input));
  multiply(cpu, op, job.frame, inputs);
}

void run_on(Cpu& cpu, const ops::HeadMatMul& op, const Job& job, ops::Carver& carver) {
  const program::HeadMatMulSpace space(op, job.limits, carver);
  cpu.threads.run(op.heads, [&](std::size_t head, std::size_t thread) {
    const kernels::Matrix& weights = job.frame.weights[op.first + head];
    const Rows inputs = job.frame.view(op.input.part(head, op.heads));
    const Rows outputs = job.frame.view(op.output.part(head, op.heads));
    const kernels::ActivationType form = kernels::info(weights.type).activations;
    const std::size_t bytes = kernels::activation_bytes(form, weights.columns);
    assert(weights.columns <= inputs.width && weights.rows <= outputs.width);
    assert(inputs.count * bytes <= space.prepared.width);
    for (std::size_t row = 0; row < inputs.count; ++row) {
      std::byte* prepared = space.prepared[thread] + row * bytes;
      cpu.kernels.prepare(form, inputs[row], weights.columns, prepared);
      space.starts[thread][row] = prepared;
    }
    cpu.kernels.multiply(
        {weights, space.starts[thread], inputs.count, outputs.data, outputs.stride});
  });
}

void run_on(Cpu& cpu, const ops::Compress& op, const Job& job, ops::Carver& /*carver*/) {
  constexpr std::size_t kBand = reference::kCompressBand;
  cpu.each_row(base::divide_up(op.output.width, kBand), 16 * kBand * job.frame.rows.size(),
               [&](std::size_t band) { reference::compress_band(op, job.frame, band); });
}

void run_on(Cpu& cpu, const ops::DeltaRule& op, const Job& job, ops::Carver& /*carver*/) {
  cpu.threads.run(op.betas.width, [&](std::size_t head, std::size_t) {
    reference::delta_head(op, job.frame, head);
  });
}

}  // namespace

void multiply(Cpu& cpu, const ops::MatMul& op, const ops::Frame& frame, Activations& inputs,
              unsigned wanted) {
  std::array<kernels::Product, ops::MatMul::kMostWeights> products;
  std::size_t count = 0;
  for (std::size_t i = 0; i < op.weights.size(); ++i) {
    if ((wanted >> i & 1) == 0) continue;
    const kernels::Matrix& weights = frame.weights[op.weights[i]];
    const Rows output = frame.view(op.outputs[i]);
    assert(weights.columns == inputs.rows().width && weights.rows == output.width);
    products.at(count++) = {weights, inputs.for_weights(weights.type), output.count, output.data,
                            output.stride};
  }
  cpu.multiply(std::span(products).first(count));
}

void CpuBackend::run(std::span<const program::Stage> stages, const Job& job) {
  for (const program::Stage& stage : stages) {
    if (stage.by_row) {
      cpu_.each_row(job.frame.rows.size(), stage.row_cost, [&](std::size_t row) {
        for (const ops::Op& op : stage.ops) reference::run_row(op, job.frame, row);
      });
      continue;
    }
    const ops::Op& op = stage.ops.front();
    const bool is_dense =
        std::holds_alternative<ops::MatMul>(op) || std::holds_alternative<ops::HeadMatMul>(op);
    const Stopwatch stopwatch(is_dense ? times_.dense_ns : times_.attention_ns);
    ops::Carver carver = job.frame.workspace(stage.workspace);
    std::visit(
        [&](const auto& own) {
          if constexpr (requires { run_on(cpu_, own, job, carver); }) {
            run_on(cpu_, own, job, carver);
          } else {
            assert(!"the op does not run on the CPU by itself");
          }
        },
        op);
  }
}

}  // namespace larder::compute
