// OLMoE: queries and keys are normalised across all heads, and may be clipped.
#include "shared/families/blocks.h"
#include "shared/families/family.h"

namespace larder::families::known::olmoe {
namespace {

constexpr ClassDefaults kDefaults{.layers = 16,
                                  .hidden = 2048,
                                  .heads = 16,
                                  .vocabulary = 50304,
                                  .context = 4096,
                                  .epsilon = 1e-5F};

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  const MoeSettings moe{.experts = config.count(key::kExperts, 64),
                        .top_k = config.count(key::kTopK, 8),
                        .width = config.count(key::kFeedForwardWidth, 2048),
                        .renormalise = config.flag(key::kRenormalise).value_or(false)};
  while (!decoder.is_done()) {
    Attention attention = grouped_query_attention(decoder);
    const std::uint32_t width = attention.key_width;
    attention.query_norm = decoder.norm(kQueryNorm, attention.heads * width);
    attention.key_norm = decoder.norm(kKeyNorm, attention.kv_heads * width);
    attention.clip = config.number(key::kClip);
    decoder.add_layer(attention, routed_network(decoder, moe));
  }
  return decoder.finish();
}

}  // namespace

Family family() { return {.name = "olmoe", .gguf_architecture = "olmoe", .describe = describe}; }

}  // namespace larder::families::known::olmoe
