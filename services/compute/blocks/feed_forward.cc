#include "services/compute/blocks/feed_forward.h"

#include <algorithm>

#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/norm.h"
#include "services/compute/blocks/router.h"

namespace larder::compute {

FeedForward::FeedForward(const families::Model& model, std::uint32_t layer, Workspace& workspace,
                         ExpertWork& work)
    : model_(model), layer_(layer), workspace_(workspace), work_(work) {}

void FeedForward::route_rows(const Step& step, std::uint32_t layer, Routing& routing) {
  const families::ExpertLayer& experts = model_.plan.layers[layer];
  const families::FeedForward& network = model_.layers[layer].feed_forward;
  const std::size_t rows = workspace_.inputs.count();
  routing.reset(rows, experts.top_k);
  if (const auto& router = network.router) {
    const Rows logits{workspace_.router_logits.data(), rows,
                      experts.experts.size() + router->shared_scores};
    project(workspace_, {{router->logits, logits.data}});
    const float* bias =
        router->selection_bias ? workspace_.vector(*router->selection_bias) : nullptr;
    workspace_.cpu.each_row(rows, logits.width * experts.top_k, [&](std::size_t row) {
      route(workspace_.cpu.kernels, *router, bias, step.rows[work_.step_rows[row]].token,
            {logits[row], logits.width}, routing.assignments_of(row));
    });
  } else {
    for (std::size_t row = 0; row < rows; ++row)
      routing.assignments_of(row)[0] = {.weight = network.dense_scale};
  }
  routing.sort_by_expert(experts.experts.size());
}

// Straight after routing.
void FeedForward::weigh_shared(const families::FeedForward& network) {
  const Rows weights{work_.shared_weights.data(), network.shared.size(), workspace_.inputs.count()};
  const std::size_t routed = model_.plan.layers[layer_].experts.size();
  for (std::size_t i = 0; i < weights.count; ++i) {
    const Rows scores{workspace_.router_logits.data(), weights.width, routed + weights.count};
    for (std::size_t row = 0; row < weights.width; ++row)
      weights[i][row] = network.router->shared_scores > 0 ? scores[row][routed + i] : 1;
    if (!network.shared[i].weight) continue;
    project(workspace_, {{*network.shared[i].weight, weights[i]}});
    workspace_.cpu.kernels.activate(kernels::Gating::kSigmoid, weights[i], nullptr, weights.width);
  }
}

void FeedForward::foresee(const Step& step) {
  const std::optional<families::Router>& router = model_.layers[layer_].feed_forward.router;
  if (!router || router->by_token.empty()) return;
  const families::ExpertLayer& experts = model_.plan.layers[layer_];
  work_.prefetches.reset(step.rows.size(), experts.top_k);
  for (std::size_t row = 0; row < step.rows.size(); ++row) {
    const std::uint16_t* expert = &router->by_token[step.rows[row].token * experts.top_k];
    for (Assignment& pick : work_.prefetches.assignments_of(row)) pick = {.expert = *expert++};
  }
  work_.prefetches.sort_by_expert(experts.experts.size());
  workspace_.store.prefetch(layer_, work_.prefetches.experts(), step.use);
}

// A layer that routes by token needs no guessing, so its experts are always asked for.
void FeedForward::prefetch(const Step& step) {
  // Of a chunk, hardly a row reaches the last layer's experts, unless for a draft head.
  const bool skips_last = step.use == store::Use::kStream && !model_.draft_head;
  if (layer_ + 1 >= model_.own_layers() - (skips_last ? 1 : 0)) return;
  const std::optional<families::Router>& next = model_.layers[layer_ + 1].feed_forward.router;
  const bool is_certain = next && !next->by_token.empty();
  if (!(step.prefetches || is_certain) || !workspace_.store.lacks_any_of(layer_ + 1, step.use))
    return;
  const Stopwatch stopwatch(workspace_.times.prefetch_ns);
  route_rows(step, layer_ + 1, work_.prefetches);
  workspace_.store.prefetch(layer_ + 1, work_.prefetches.by_weight(), step.use);
}

void FeedForward::record() {
  for (std::size_t routed = 0; const std::uint32_t row : work_.step_rows) {
    work_.trace->begin_layer(row, layer_);
    for (const Assignment& pick : work_.routing.assignments_of(routed++))
      work_.trace->add(row, pick.expert);
    work_.trace->end_layer(row, layer_);
  }
}

// Each expert's results follow those of the one before.
void FeedForward::run_shared(const families::FeedForward& network, const Rows& outputs) {
  for (std::size_t i = 0; i < network.shared.size(); ++i) {
    const families::SharedExpert& expert = network.shared[i];
    const Rows output = outputs.part(i * outputs.count, outputs.count);
    const gpu::DenseUse use{workspace_.gpu_weights[expert.down.weight], output.data};
    workspace_.run_dense({&use, 1}, [&](unsigned) {
      const GateWave::Half up{expert.up ? workspace_.store.dense(expert.up->weight)
                                        : kernels::Matrix{}};
      work_.gates.begin(expert.width, network.gating);
      work_.gates.add(std::span(work_.every_row).first(output.count),
                      {workspace_.store.dense(expert.gate.weight)}, expert.up ? &up : nullptr);
      const kernels::Matrix down = workspace_.store.dense(expert.down.weight);
      const kernels::Product product{down, work_.gates.run().for_weights(down.type), output.count,
                                     output.data, output.width};
      workspace_.cpu.multiply({&product, 1});
    });
  }
}

// On a GPU the shared experts need a batch of their own; on the CPU they run beside the GPUs'
// experts, unless those take other inputs.
void FeedForward::run_experts(const ExpertTask& task, const Rows& shared_output) {
  const families::FeedForward& network = task.network;
  const auto is_on_gpu = [&](const families::SharedExpert& expert) {
    return workspace_.offload != nullptr &&
           workspace_.offload->holds(workspace_.gpu_weights[expert.down.weight]);
  };
  const bool shared_first = network.space || std::ranges::any_of(network.shared, is_on_gpu);
  if (shared_first) run_shared(network, shared_output);
  if (network.space) {
    project(workspace_, {{network.space->in, work_.space.data()}});
    workspace_.inputs.set({work_.space.data(), shared_output.count, network.space->width});
  }
  for (Tier* tier : work_.tiers) tier->start(task);
  if (!shared_first) run_shared(network, shared_output);
  do {
    for (Tier* tier : work_.tiers) tier->finish(task);
  } while (!task.lease.done());
}

void FeedForward::sum_row(std::size_t row, const Rows& results, float* sum) const {
  const families::FeedForward& network = model_.layers[layer_].feed_forward;
  const auto add = [&](const float* values, float weight) {
    workspace_.cpu.kernels.add_scaled(sum, values, weight, results.width);
  };
  std::fill_n(sum, results.width, 0.0F);
  for (const Assignment& pick : work_.routing.assignments_of(row)) {
    add(results[pick.place], pick.weight);
    if (!network.biases.empty())
      add(workspace_.vector(network.biases.back()) + pick.expert * results.width, pick.weight);
  }
}

void FeedForward::add_shared(std::size_t row, const Rows& results, float* sum) const {
  for (std::size_t i = 0; i < model_.layers[layer_].feed_forward.shared.size(); ++i) {
    const std::size_t at = i * results.count + row;
    workspace_.cpu.kernels.add_scaled(sum, results[at], work_.shared_weights.data()[at],
                                      results.width);
  }
}

void FeedForward::run(const Step& step, const Rows& output) {
  const families::FeedForward& network = model_.layers[layer_].feed_forward;
  work_.step_rows.clear();
  for (std::uint32_t row = 0; row < step.rows.size(); ++row) {
    // The last layer may have only the rows that give logits.
    if (output.count == step.rows.size() || step.rows[row].wants_logits)
      work_.step_rows.push_back(row);
  }
  route_rows(step, layer_, work_.routing);
  store::Client::Lease lease(workspace_.store, layer_, work_.routing.experts(), step.use);
  weigh_shared(network);
  prefetch(step);
  const std::size_t picks = model_.plan.layers[layer_].top_k;
  const Rows sums =
      network.space ? Rows{work_.space.data(), output.count, network.space->width} : output;
  const Rows results{work_.results.data(), output.count * picks, sums.width};
  const Rows shared{results[results.count], output.count, output.width};
  run_experts({step, layer_, network, work_.routing, lease, results}, shared);
  if (work_.trace != nullptr && step.use == store::Use::kDecode && layer_ < model_.own_layers())
    record();
  workspace_.cpu.each_row(output.count, picks * sums.width, [&](std::size_t row) {
    sum_row(row, results, sums[row]);
    if (!network.space) return add_shared(row, shared, sums[row]);
    if (network.space->norm)
      normalise(workspace_, *network.space->norm, sums[row], sums.width, sums[row]);
  });
  if (!network.space) return;
  project_from(workspace_, sums, network.space->out, output.data);
  workspace_.cpu.each_row(output.count, output.width,
                          [&](std::size_t row) { add_shared(row, shared, output[row]); });
}

}  // namespace larder::compute
