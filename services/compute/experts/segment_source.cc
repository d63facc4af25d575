#include "services/compute/experts/segment_source.h"

#include <set>
#include <thread>

#include "shared/base/log.h"
#include "shared/program/placement.h"

namespace larder::compute {
namespace {

using kernels::cuda::Bundle;
using kernels::cuda::Network;

// A predecessor is gone in far less.
constexpr std::chrono::seconds kMostWaitForVram{10};

}  // namespace

SegmentSource::SegmentSource(Resources& resources)
    : resources_(resources), weights_(resources.store.weights()) {
  const families::Model& model = resources.model;
  for (std::uint32_t layer = 0; layer < model.plan.layers.size(); ++layer)
    networks_.insert(networks_.end(), model.plan.layers[layer].experts.size(),
                     &model.feed_forward(layer));
}

gpu::Plan SegmentSource::make_plan() {
  gpu::Plan plan;
  plan.tokens = std::max<std::size_t>(resources_.limits.rows, program::kLogitRows);
  plan_experts(plan);
  plan_dense(plan);
  return plan;
}

// A layer whose experts differ in type could not go in one launch, and no kernel is for ungated
// ones.
void SegmentSource::plan_experts(gpu::Plan& plan) const {
  for (std::size_t layer = 0; layer < resources_.model.plan.layers.size(); ++layer) {
    const std::size_t count = resources_.model.plan.layers[layer].experts.size();
    const store::ExpertId first = weights_.experts().first_of_layer(layer);
    const Network example = placed(first, {});
    bool alike = networks_[first]->gated;
    for (store::ExpertId id = first; alike && id < first + count; ++id) {
      const Network other = placed(id, {});
      alike = is_supported(other) && Bundle(other) == Bundle(example);
      if (!alike) break;
      plan.landing_bytes = std::max(plan.landing_bytes, kernels::cuda::landing_bytes(other));
    }
    alike ? plan.add_layer(example, count, resources_.model.plan.layers[layer].top_k)
          : plan.add_layer_for_cpu(count);
  }
}

// In the order of the weights, and then the shared experts. What streams stays on the CPU.
void SegmentSource::plan_dense(gpu::Plan& plan) {
  const families::Model& model = resources_.model;
  const std::span weights = resources_.weights;
  std::set<families::WeightId> multiplied;
  for (const auto& [name, program, limits] : tracks_of(resources_.programs, resources_.limits)) {
    for (const program::Stage& stage : program.stages) {
      if (!program::kCuda.runs(stage.ops.front(), model.plan)) continue;
      const auto& op = std::get<kernels::ops::MatMul>(stage.ops.front());
      std::size_t floats = 0;
      for (const kernels::ops::Value& output : op.outputs)
        floats +=
            output.width * within_tile(limits, program.buffers[stage.workspace].tile_rows).rows;
      plan.limits.output_floats = std::max(plan.limits.output_floats, floats);
      multiplied.insert(op.weights.begin(), op.weights.end());
    }
  }
  plan.limits.output_floats = std::max(plan.limits.output_floats, plan.tokens * model.hidden);
  numbers_.resize(weights.size());
  const auto add = [&](families::WeightId id, const Network& network) {
    if (model.plan.dense[id].use == families::DenseUse::kProduct && is_supported(network))
      numbers_[id] = plan.add_dense(network);
  };
  const auto streams = [&](families::WeightId id) { return weights_.layout().streams(id); };
  for (const families::WeightId id : multiplied) {
    if (!streams(id)) add(id, {.down = weights[id]});
  }
  for (std::size_t layer = 0; layer < model.plan.layers.size(); ++layer) {
    const families::FeedForward& network = model.feed_forward(layer);
    if (!network.gated) continue;
    for (const families::SharedExpert& shared : network.shared) {
      if (streams(shared.gate.weight) || streams(shared.up.value_or(shared.gate).weight) ||
          streams(shared.down.weight))
        continue;
      add(shared.down.weight, {.gate = weights[shared.gate.weight],
                               .up = shared.up ? weights[shared.up->weight] : kernels::Matrix{},
                               .down = weights[shared.down.weight],
                               .gating = network.gating});
    }
  }
}

Network SegmentSource::placed(gpu::ExpertId id, store::Placement placement) const {
  const families::FeedForward& layer = *networks_[id];
  const std::size_t expert = id - weights_.experts().first_of_layer(layer.expert_layer);
  Network network{.gate = weights_.part(id, families::kGate, placement),
                  .down = weights_.part(id, layer.matrices() - 1, placement),
                  .gate_bias = resources_.bias(layer.biases, families::kGate, expert),
                  .gating = layer.gating};
  if (layer.matrices() == 2) return network;
  network.up = weights_.part(id, families::kUp, placement);
  network.up_bias = resources_.bias(layer.biases, families::kUp, expert);
  return network;
}

Network SegmentSource::expert(gpu::ExpertId id) const {
  return placed(id, weights_.directory().find(id));
}

void SegmentSource::set_in_vram(gpu::ExpertId id, bool in_vram) {
  resources_.store.set_in_vram(id, in_vram);
}

// Registered pages are locked, and could no longer be collapsed into huge ones.
std::span<const std::byte> SegmentSource::await_weights(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point give_up = Clock::now() + kMostWaitForVram;
  while (!stop.stop_requested() && (!weights_.header().arena_grown ||
                                    (Clock::now() < give_up && !resources_.store.is_alone()))) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return weights_.segment().bytes().subspan(weights_.layout().weights);
}

void SegmentSource::inform(const std::string& line) { base::log_info("{}", line); }
void SegmentSource::warn(const std::string& line) { base::log_warning("{}", line); }

}  // namespace larder::compute
