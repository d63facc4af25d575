// Granite MoE: constants scale the embedding, the attention scores, each branch and the logits.
#include "shared/families/blocks.h"
#include "shared/families/family.h"

namespace larder::families::known::granitemoe {
namespace {

constexpr ClassDefaults kDefaults{.layers = 32,
                                  .hidden = 4096,
                                  .heads = 32,
                                  .vocabulary = 32000,
                                  .context = 2048,
                                  .epsilon = 1e-6F};

constexpr Respelling kRespellings[] = {
    {kRouter, ".block_sparse_moe.router.layer.weight|.block_sparse_moe.router.weight"},
    {kStackedGateUp,
     ".block_sparse_moe.input_linear.weight|.block_sparse_moe.experts.gate_up_proj"},
    {kStackedDown, ".block_sparse_moe.output_linear.weight|.block_sparse_moe.experts.down_proj"},
};

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  // llama.cpp's Granite files use this key as the switch for RoPE.
  constexpr Key kRotates{"", "rope.scaling.finetuned"};
  if (config.flag(kRotates) == false)
    config.refuse(kRotates, "Granite without RoPE is not supported");
  // A softmax over the top-k logits equals a renormalised softmax over all of them.
  const MoeSettings moe{.experts = config.count(key::kExperts, 8),
                        .top_k = config.count(key::kTopK, 2),
                        .width = config.count(key::kFeedForwardWidth, 11008),
                        .renormalise = true};
  while (!decoder.is_done()) {
    Attention attention = grouped_query_attention(decoder);
    attention.scale =
        config.number(key::kAttentionScale).value_or(config.is_gguf() ? attention.scale : 1);
    decoder.add_layer(attention, routed_network(decoder, moe));
  }
  Model model = decoder.finish();
  model.embedding_scale = config.number(key::kEmbeddingScale).value_or(1);
  model.residual_scale = config.number(key::kResidualScale).value_or(1);
  model.logit_divisor = config.number(key::kLogitDivisor).value_or(1);
  return model;
}

}  // namespace

Family family() {
  return {.name = "granitemoe",
          .gguf_architecture = "granitemoe",
          .gguf_pairs_channels = true,
          .respellings = kRespellings,
          .describe = describe};
}

}  // namespace larder::families::known::granitemoe
