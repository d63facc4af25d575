// Qwen3.5 and Qwen3.6: Gated DeltaNet in most layers, gated attention in the rest, and a gated
// shared expert. For text, its three-axis RoPE is the plain one.
#include "shared/families/blocks.h"
#include "shared/families/draft_head.h"
#include "shared/families/family.h"

namespace larder::families::known::qwen3_5_moe {
namespace {

constexpr ClassDefaults kDefaults{.layers = 40,
                                  .hidden = 2048,
                                  .heads = 16,
                                  .kv_heads = 2,
                                  .head_width = 256,
                                  .vocabulary = 248320,
                                  .context = 32768,
                                  .epsilon = 1e-6F,
                                  .rope = {.rotated_share = 0.25},
                                  .norms_add_one = true};

constexpr Respelling kRespellings[] = {
    {kFeedForwardNorm, "", ".post_attention_norm.weight"},
    {kDraftEmbeddingNorm, "mtp.pre_fc_norm_embedding.weight"},
    {kDraftHiddenNorm, "mtp.pre_fc_norm_hidden.weight"},
    {kDraftJoin, "mtp.fc.weight"},
    {kDraftFinalNorm, "mtp.norm.weight"},
};

// Only Ollama's files can turn it off: transformers and llama.cpp always renormalise.
constexpr Key kOllamaRenormalise{"", "norm_top_k_prob"};

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  const MoeSettings moe{.experts = config.count(key::kExperts, 256),
                        .top_k = config.count(key::kTopK, 8),
                        .width = expert_width(decoder, 512),
                        .renormalise = config.flag(kOllamaRenormalise).value_or(true)};
  const std::vector<bool> delta = delta_layers(decoder, {"full_attention"});
  while (!decoder.is_done()) {
    const bool recurrent = !decoder.is_draft_head() && delta[decoder.layer()];
    Mixer mixer = recurrent ? Mixer(delta_net(decoder)) : Mixer(gated_attention(decoder));
    decoder.add_layer(std::move(mixer), gated_shared_network(decoder, moe));
  }
  return decoder.finish();
}

}  // namespace

Family family() {
  return {.name = "qwen3_5_moe",
          .alias = "qwen3_5_moe_text",
          .gguf_architecture = "qwen35moe",
          .respellings = kRespellings,
          .takes_draft_head = true,
          .draft_layer = "mtp.layers.{L}.",
          .describe = describe};
}

}  // namespace larder::families::known::qwen3_5_moe
