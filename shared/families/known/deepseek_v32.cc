// DeepSeek V3.2: V3, with attention only to the keys that each layer's indexer selects.
#include "shared/families/blocks.h"
#include "shared/families/family.h"

namespace larder::families::known::deepseek_v32 {
namespace {

constexpr ClassDefaults kDefaults{.layers = 61,
                                  .hidden = 7168,
                                  .heads = 128,
                                  .vocabulary = 129280,
                                  .context = 163840,
                                  .epsilon = 1e-6F,
                                  .draft_layers = 1};
constexpr LatentDefaults kLatentDefaults{
    .query_latent_width = 1536, .plain_width = 128, .value_width = 128};
constexpr GroupedDefaults kGrouped{.groups = 8, .top_k_groups = 4};
constexpr std::uint32_t kIndexHeads = 64;

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  const std::vector<bool> dense = dense_layers(decoder, 3);
  while (!decoder.is_done()) {
    LatentAttention attention = latent_attention(decoder, kLatentDefaults);
    const bool is_head = decoder.is_draft_head();
    attention.sparse = !is_head || decoder.has(kIndexQuery);
    if (attention.sparse) {
      attention.indexer = latent_indexer(decoder, attention, 1, kIndexHeads);
      attention.indexer->keys->pairing = RopePairing::kHalf;  // unlike the attention's, and GLM's
    }
    decoder.add_layer(std::move(attention),
                      !is_head && dense[decoder.layer()]
                          ? dense_network(decoder, config.count(key::kFeedForwardWidth, 18432))
                          : grouped_network(decoder, kGrouped));
  }
  return decoder.finish();
}

}  // namespace

Family family() {
  return {.name = "deepseek_v32",
          .gguf_architecture = "deepseek32",
          .takes_draft_head = true,
          .describe = describe};
}

}  // namespace larder::families::known::deepseek_v32
