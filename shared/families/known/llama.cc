// Llama: dense, so each layer's feed-forward block is its one expert.
#include "shared/families/blocks.h"
#include "shared/families/family.h"

namespace larder::families::known::llama {
namespace {

constexpr ClassDefaults kDefaults{.layers = 32,
                                  .hidden = 4096,
                                  .heads = 32,
                                  .vocabulary = 32000,
                                  .context = 2048,
                                  .epsilon = 1e-6F};

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  const std::uint32_t width = config.count(key::kFeedForwardWidth, 11008);
  while (!decoder.is_done()) {
    Attention attention = grouped_query_attention(decoder);
    // Mistral's dense models have this architecture in GGUF.
    if (config.is_gguf()) attention.window = config.count(key::kWindow);
    decoder.add_layer(attention, dense_network(decoder, width));
  }
  return decoder.finish();
}

}  // namespace

Family family() {
  return {.name = "llama",
          .gguf_architecture = "llama",
          .claims_gguf = [](const Config& config) { return !config.count(key::kExperts); },
          .gguf_pairs_channels = true,
          .describe = describe};
}

}  // namespace larder::families::known::llama
