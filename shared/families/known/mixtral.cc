// Mixtral: Llama with renormalised experts, and an optional window.
#include "shared/families/blocks.h"
#include "shared/families/family.h"

namespace larder::families::known::mixtral {
namespace {

constexpr ClassDefaults kDefaults{.layers = 32,
                                  .hidden = 4096,
                                  .heads = 32,
                                  .kv_heads = 8,
                                  .vocabulary = 32000,
                                  .context = 131072,
                                  .epsilon = 1e-5F,
                                  .rope = {.theta = 1e6}};

// Early GGUF files have a tensor for each expert.
constexpr Respelling kRespellings[] = {
    {kRouter, ".block_sparse_moe.gate.weight"},
    {kExpertGate, ".block_sparse_moe.experts.{E}.w1.weight", ".ffn_gate.{E}.weight"},
    {kExpertUp, ".block_sparse_moe.experts.{E}.w3.weight", ".ffn_up.{E}.weight"},
    {kExpertDown, ".block_sparse_moe.experts.{E}.w2.weight", ".ffn_down.{E}.weight"},
};

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  const MoeSettings moe{.experts = config.count(key::kExperts, 8),
                        .top_k = config.count(key::kTopK, 2),
                        .width = config.count(key::kFeedForwardWidth, 14336),
                        .renormalise = true};
  while (!decoder.is_done()) {
    Attention attention = grouped_query_attention(decoder);
    attention.window = config.count(key::kWindow);
    decoder.add_layer(attention, routed_network(decoder, moe));
  }
  return decoder.finish();
}

}  // namespace

Family family() {
  return {
      .name = "mixtral",
      .gguf_architecture = "llama",
      .claims_gguf = [](const Config& config) { return config.count(key::kExperts).has_value(); },
      .gguf_pairs_channels = true,
      .respellings = kRespellings,
      .describe = describe};
}

}  // namespace larder::families::known::mixtral
