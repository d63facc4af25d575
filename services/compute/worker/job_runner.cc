#include "services/compute/worker/job_runner.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "shared/base/error.h"

namespace larder::compute {

JobRunner::JobRunner(const families::Model& model, Cpu& cpu, store::Client& store,
                     std::function<void()> check_in)
    : resources_(model, cpu, store),
      layers_(model.plan.layers.size()),
      ram_(resources_),
      routing_(resources_.most_assignments, most_experts(model.plan)),
      inputs_(resources_.limits.rows * resources_.programs.main.input.width),
      step_{.check_in = std::move(check_in)} {
  std::size_t bytes = 0;
  for (const program::Stage& stage : resources_.programs.main.stages) {
    const auto& op = std::get<ops::Experts>(stage.ops.front());
    layers_[op.layer] = &op;
    bytes = std::max(bytes, workspace_bytes(stage.ops.front(), resources_.limits));
  }
  workspace_ = Buffer<std::byte>(bytes);
}

std::uint64_t JobRunner::most_job_bytes() const {
  return base::kKiB + sizeof(float) * inputs_.size() +
         3 * sizeof(std::uint32_t) * resources_.most_assignments;
}

Rows JobRunner::checked_inputs(const wire::Job& job) {
  const auto require = [](bool holds) {
    if (!holds) base::fail("it does not fit this share");
  };
  require(job.layer < resources_.model.plan.layers.size() && !job.experts.empty());
  const families::ExpertLayer& layer = resources_.model.plan.layers[job.layer];
  require(job.experts.back() < layer.experts.size() && job.counts.size() == job.experts.size() &&
          std::ranges::adjacent_find(job.experts, std::greater_equal()) == job.experts.end());
  const std::size_t width = layer.experts.front().parts.front().columns;
  const Rows inputs{inputs_.data(), job.inputs.size() / sizeof(float) / width, width};
  require(inputs.count <= resources_.limits.rows &&
          float_bytes(inputs).size() == job.inputs.size());
  require(std::ranges::min(job.counts) > 0 && std::ranges::max(job.counts) <= inputs.count &&
          std::accumulate(job.counts.begin(), job.counts.end(), std::size_t{0}) == job.rows.size());
  require(job.rows.size() <= inputs.count * layer.top_k &&
          std::ranges::max(job.rows) < inputs.count);
  std::memcpy(inputs.data, job.inputs.data(), job.inputs.size());
  return inputs;
}

wire::FloatBytes JobRunner::run(const wire::Job& job) {
  const Rows inputs = checked_inputs(job);
  const ops::Experts& op = *layers_[job.layer];
  ops::Carver carver({workspace_.data(), workspace_.size()});
  const program::ExpertSpace space(op, resources_.limits, carver);
  Activations prepared(resources_.cpu, space.inputs, inputs);
  routing_.assign(job.experts, job.counts, job.rows);
  step_.use = job.streaming ? store::Use::kStream : store::Use::kDecode;
  store::Client::Lease lease(resources_.store, job.layer, job.experts, step_.use);
  const Rows results{space.results.data(), job.rows.size(), inputs.width};
  ram_.finish({step_, op, routing_, lease, space, prepared, results});
  return float_bytes(results);
}

}  // namespace larder::compute
