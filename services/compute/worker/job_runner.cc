#include "services/compute/worker/job_runner.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "shared/base/error.h"

namespace larder::compute {

JobRunner::JobRunner(const families::Model& model, Cpu& cpu, store::Client& store,
                     std::function<void()> check_in)
    : model_(model),
      workspace_(cpu, store, model),
      gates_(workspace_),
      ram_(workspace_, gates_),
      routing_(workspace_.plan.picks),
      inputs_(workspace_.plan.stream),
      results_(workspace_.plan.expert_outputs),
      step_{.check_in = std::move(check_in)} {}

std::uint64_t JobRunner::most_job_bytes() const {
  return base::kKiB + sizeof(float) * workspace_.plan.stream +
         3 * sizeof(std::uint32_t) * workspace_.plan.picks;
}

Rows JobRunner::checked_inputs(const wire::Job& job) {
  const auto require = [](bool holds) {
    if (!holds) base::fail("it does not fit this share");
  };
  require(job.layer < model_.plan.layers.size() && !job.experts.empty());
  const families::ExpertLayer& layer = model_.plan.layers[job.layer];
  require(job.experts.back() < layer.experts.size() && job.counts.size() == job.experts.size() &&
          std::ranges::adjacent_find(job.experts, std::greater_equal()) == job.experts.end());
  const std::size_t width = layer.experts.front().parts.front().columns;
  const Rows inputs{inputs_.data(), job.inputs.size() / sizeof(float) / width, width};
  require(inputs.count <= workspace_.plan.rows && float_bytes(inputs).size() == job.inputs.size());
  require(std::ranges::min(job.counts) > 0 && std::ranges::max(job.counts) <= inputs.count &&
          std::accumulate(job.counts.begin(), job.counts.end(), std::size_t{0}) == job.rows.size());
  require(job.rows.size() <= inputs.count * layer.top_k &&
          std::ranges::max(job.rows) < inputs.count);
  std::memcpy(inputs.data, job.inputs.data(), job.inputs.size());
  return inputs;
}

wire::FloatBytes JobRunner::run(const wire::Job& job) {
  const Rows inputs = checked_inputs(job);
  workspace_.inputs.set(inputs);
  routing_.assign(job.experts, job.counts, job.rows);
  step_.use = job.streaming ? store::Use::kStream : store::Use::kDecode;
  store::Client::Lease lease(workspace_.store, job.layer, job.experts, step_.use);
  const Rows results{results_.data(), job.rows.size(), inputs.width};
  ram_.finish({step_, job.layer, model_.layers[job.layer].feed_forward, routing_, lease, results});
  return float_bytes(results);
}

}  // namespace larder::compute
