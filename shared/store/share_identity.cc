#include "shared/store/share_identity.h"

#include <cassert>

#include "shared/base/hash.h"
#include "shared/families/share.h"

namespace larder::store {

std::uint64_t share_identity(const families::Model& model, const WeightStore& weights,
                             const base::Share& share) {
  assert(weights.facts().dense_ready);
  base::Hash hash;
  hash.add(kernels::kNumericsVersion).add(share.first).add(share.last).add(share.parts);
  for (std::size_t layer = 0; layer < model.own_expert_layers(); ++layer) {
    const std::uint32_t all = model.plan.layers[layer].experts.size();
    const auto [begin, end] =
        model.is_share ? families::HeldExperts{0, all} : held_experts(model, layer, share);
    if (begin == end) continue;
    const families::FeedForward& network = model.feed_forward(layer);
    hash.add(layer).add(network.width).add(network.interleaved);
    hash.add(network.gating.kind).add(network.gating.gate_limit).add(network.gating.up_limit);
    hash.add_bytes(std::as_bytes(weights.expert_digests().subspan(
        weights.experts().first_of_layer(layer) + begin, end - begin)));
    for (const families::WeightId id : network.biases) {
      const families::DenseWeight& biases = model.plan.dense[id];
      assert(biases.type == kernels::WeightType::kF32 && biases.rows() == all);
      const std::size_t row_bytes = biases.columns() * sizeof(float);
      hash.add_bytes(
          {weights.at(weights.layout().dense[id]) + begin * row_bytes, (end - begin) * row_bytes});
    }
  }
  return hash.value();
}

}  // namespace larder::store
