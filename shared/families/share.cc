#include "shared/families/share.h"

#include <algorithm>

#include "shared/base/error.h"
#include "shared/base/options.h"

namespace larder::families {

HeldExperts held_experts(const Model& whole, std::size_t layer, const base::Share& share) {
  if (layer >= whole.own_expert_layers() || !whole.feed_forward(layer).router) return {};
  const std::size_t experts = whole.plan.layers[layer].experts.size();
  return {share.begin(experts), share.end(experts)};
}

Model cut_to_share(const Model& whole, const base::Share& share) {
  const std::uint32_t layers = whole.own_expert_layers();
  Model model{.family = whole.family,
              .fingerprint = whole.fingerprint,
              .hidden = whole.hidden,
              .max_context = whole.max_context,
              .plan = {.files = whole.plan.files, .layers = std::vector<ExpertLayer>(layers)},
              .is_share = true};
  for (std::uint32_t i = 0; i < layers; ++i) {
    const FeedForward& network = whole.feed_forward(i);
    Branch& branch = model.layers.emplace_back().branches.emplace_back();
    FeedForward& own =
        branch.block.emplace<FeedForward>(FeedForward{.width = network.width,
                                                      .gating = network.gating,
                                                      .gated = network.gated,
                                                      .interleaved = network.interleaved,
                                                      .expert_layer = i});
    const auto [begin, end] = held_experts(whole, i, share);
    if (begin == end) continue;
    const ExpertLayer& all = whole.plan.layers[i];
    model.plan.layers[i] = {{all.experts.begin() + begin, all.experts.begin() + end},
                            std::min(all.top_k, end - begin)};
    for (const WeightId id : network.biases) {
      own.biases.push_back(model.plan.dense.size());
      DenseWeight& biases = model.plan.dense.emplace_back(whole.plan.dense[id]);
      biases.stored = biases.stored.slice_rows(begin, end - begin);
    }
  }
  if (most_experts(model.plan) == 0)
    base::fail("the share {} has none of this model's routed experts", base::print_share(share));
  return model;
}

}  // namespace larder::families
