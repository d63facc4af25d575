// DeepSeek V3 and R1, and Kimi K2: MLA, a few dense layers, then grouped routing.
#include "shared/families/blocks.h"
#include "shared/families/family.h"

namespace larder::families::known::deepseek_v3 {
namespace {

constexpr ClassDefaults kDefaults{.layers = 61,
                                  .hidden = 7168,
                                  .heads = 128,
                                  .vocabulary = 129280,
                                  .context = 4096,
                                  .epsilon = 1e-6F,
                                  .draft_layers = 1};
constexpr LatentDefaults kLatentDefaults{
    .query_latent_width = 1536, .plain_width = 128, .value_width = 128};
constexpr GroupedDefaults kGrouped{.groups = 8, .top_k_groups = 4};

// Early GGUF files lack the keys for V3's groups and for the first K2's YaRN, so those two are
// known by their geometry.
Model describe(const Config& config, Weights& weights) {
  const bool is_k2 = config.is_gguf() && config.count(key::kExperts) == 384U &&
                     config.number({"", "rope.scaling.factor"}) == 32.0F;
  ClassDefaults defaults = kDefaults;
  if (is_k2) defaults.rope.gguf_high_turns = 1;
  Decoder decoder(config, weights, defaults);
  const bool grouped = !config.is_gguf() || (config.count(key::kExperts) == 256U &&
                                             decoder.hidden() == kDefaults.hidden);
  const std::uint32_t dense_layers =
      config.count_from_zero(key::kDenseLayers).value_or(config.is_gguf() ? 0 : 3);
  while (!decoder.is_done()) {
    LatentAttention attention = latent_attention(decoder, kLatentDefaults);
    decoder.add_layer(std::move(attention),
                      decoder.layer() < dense_layers
                          ? dense_network(decoder, config.count(key::kFeedForwardWidth, 18432))
                          : grouped_network(decoder, grouped ? kGrouped : GroupedDefaults{}));
  }
  return decoder.finish();
}

}  // namespace

Family family() {
  return {.name = "deepseek_v3",
          .alias = "kimi_k2",
          .gguf_architecture = "deepseek2",
          .takes_draft_head = true,
          .describe = describe};
}

}  // namespace larder::families::known::deepseek_v3
