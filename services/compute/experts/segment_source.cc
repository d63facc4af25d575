#include "services/compute/experts/segment_source.h"

#include <thread>

#include "shared/base/log.h"

namespace larder::compute {
namespace {

using kernels::cuda::Bundle;
using kernels::cuda::Network;

// A predecessor is gone in far less.
constexpr std::chrono::seconds kMostWaitForVram{10};

// For each dense weight: whether it is multiplied on its own, by project().
std::vector<bool> projected_weights(const families::Model& model) {
  std::vector<bool> projected;
  projected.reserve(model.plan.dense.size());
  for (const families::DenseWeight& weight : model.plan.dense)
    projected.push_back(weight.use == families::DenseUse::kProduct);
  projected[model.embedding] = false;
  projected[model.head.weight] = true;
  for (const families::Layer& layer : model.layers) {
    if (const auto* latent = std::get_if<families::LatentAttention>(&layer.mixer)) {
      for (const families::WeightId first : {latent->first_key, latent->first_value})
        std::fill_n(projected.begin() + first, latent->heads, false);
    }
    for (const families::SharedExpert& shared : layer.feed_forward.shared) {
      for (const families::Linear& part :
           {shared.gate, shared.up.value_or(shared.gate), shared.down})
        projected[part.weight] = false;
    }
  }
  return projected;
}

}  // namespace

SegmentSource::SegmentSource(const families::Model& model, Workspace& workspace)
    : model_(model), workspace_(workspace), weights_(workspace.store.weights()) {
  for (std::uint32_t layer = 0; layer < model.layers.size(); ++layer)
    layers_.insert(layers_.end(), model.plan.layers[layer].experts.size(), layer);
}

gpu::Plan SegmentSource::make_plan() {
  gpu::Plan plan;
  plan.tokens = workspace_.plan.rows;
  plan_experts(plan);
  plan_dense(plan);
  return plan;
}

// A layer whose experts differ in type could not go in one launch.
void SegmentSource::plan_experts(gpu::Plan& plan) const {
  for (std::size_t layer = 0; layer < model_.layers.size(); ++layer) {
    const std::size_t count = model_.plan.layers[layer].experts.size();
    const store::ExpertId first = weights_.experts().first_of_layer(layer);
    const Network example = placed(first, {});
    bool alike = true;
    for (store::ExpertId id = first; id < first + count; ++id) {
      const Network other = placed(id, {});
      alike = is_supported(other) && Bundle(other) == Bundle(example);
      if (!alike) break;
      plan.landing_bytes = std::max(plan.landing_bytes, kernels::cuda::landing_bytes(other));
    }
    alike ? plan.add_layer(example, count, model_.plan.layers[layer].top_k)
          : plan.add_layer_for_cpu(count);
  }
}

void SegmentSource::plan_dense(gpu::Plan& plan) {
  const store::Client& store = workspace_.store;
  std::vector<std::optional<std::size_t>>& numbers = workspace_.gpu_weights;
  const std::vector<bool> projected = projected_weights(model_);
  const auto add = [&](families::WeightId id, const Network& network) {
    if (is_supported(network)) numbers[id] = plan.add_dense(network);
  };
  for (families::WeightId id = 0; id < projected.size(); ++id) {
    if (projected[id]) add(id, {.down = store.dense(id)});
  }
  for (const families::Layer& layer : model_.layers) {
    for (const families::SharedExpert& shared : layer.feed_forward.shared) {
      add(shared.down.weight, {.gate = store.dense(shared.gate.weight),
                               .up = shared.up ? store.dense(shared.up->weight) : kernels::Matrix{},
                               .down = store.dense(shared.down.weight),
                               .gating = layer.feed_forward.gating});
    }
  }
  const store::ScratchPlan& scratch = workspace_.plan;
  plan.limits.output_floats =
      std::max({plan.limits.output_floats, scratch.mixing, scratch.stream, scratch.logits,
                scratch.pooling, scratch.made_keys, scratch.index_queries, scratch.expert_space});
}

Network SegmentSource::placed(gpu::ExpertId id, store::Placement placement) const {
  const families::FeedForward& layer = model_.layers[layers_[id]].feed_forward;
  const std::size_t expert = id - weights_.experts().first_of_layer(layers_[id]);
  const auto bias = [&](families::ExpertPart part, const kernels::Matrix& weights) {
    return layer.biases.empty() ? nullptr
                                : workspace_.vector(layer.biases[part]) + expert * weights.rows;
  };
  Network network{.gate = weights_.part(id, families::kGate, placement),
                  .down = weights_.part(id, weights_.experts().parts(id).size() - 1, placement),
                  .gating = layer.gating};
  network.gate_bias = bias(families::kGate, network.gate);
  if (layer.interleaved) return network;
  network.up = weights_.part(id, families::kUp, placement);
  network.up_bias = bias(families::kUp, network.up);
  return network;
}

Network SegmentSource::expert(gpu::ExpertId id) const {
  return placed(id, weights_.directory().find(id));
}

void SegmentSource::set_in_vram(gpu::ExpertId id, bool in_vram) {
  workspace_.store.set_in_vram(id, in_vram);
}

// Registered pages are locked, and could no longer be collapsed into huge ones.
std::span<const std::byte> SegmentSource::await_weights(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point give_up = Clock::now() + kMostWaitForVram;
  while (!stop.stop_requested() && (!weights_.header().arena_grown ||
                                    (Clock::now() < give_up && !workspace_.store.is_alone()))) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return weights_.segment().bytes().subspan(weights_.layout().weights);
}

void SegmentSource::inform(const std::string& line) { base::log_info("{}", line); }
void SegmentSource::warn(const std::string& line) { base::log_warning("{}", line); }

}  // namespace larder::compute
