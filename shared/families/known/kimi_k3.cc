// Kimi K3: Kimi Linear's mixers with gates at full rank, experts that work in a narrower space, and
// attention over depth in place of the residual sum.
#include "shared/base/units.h"
#include "shared/families/blocks.h"
#include "shared/families/family.h"
#include "shared/families/kimi.h"

namespace larder::families::known {
namespace {

using enum Role;
using enum Site;

constexpr Key kBlockLayers{"attn_res_block_size", "attn_res.block_size", 1024};
constexpr Key kSpaceWidth{"routed_expert_hidden_size", "expert_latent_length", key::kMaxWidth};
constexpr Key kGateLimit{"activation_situ_beta", "activation.situ_beta"};
constexpr Key kUpLimit{"activation_situ_linear_beta", "activation.situ_linear_beta"};

constexpr TensorName kNames[] = {
    {kHead, "language_model.lm_head.weight", ""},
    {kAttentionGate, "", "blk.{L}.ssm_g.weight"},  // in the layers with the delta rule
    {{kDepthNorm, kMixer},
     "model.layers.{L}.self_attention_res_norm.weight",
     "blk.{L}.attn_res_score.weight"},
    {{kDepthQuery, kMixer}, "model.layers.{L}.self_attention_res_proj.weight", ""},
    {{kDepthNorm, kFeedForward},
     "model.layers.{L}.mlp_res_norm.weight",
     "blk.{L}.ffn_res_score.weight"},
    {{kDepthQuery, kFeedForward}, "model.layers.{L}.mlp_res_proj.weight", ""},
    {{kDepthNorm, kEnd}, "model.output_attn_res_norm.weight", "output_res_score.weight"},
    {{kDepthQuery, kEnd}, "model.output_attn_res_proj.weight", ""},
    {kSpaceIn, "model.layers.{L}.block_sparse_moe.routed_expert_down_proj.weight",
     "blk.{L}.ffn_routed_down.weight"},
    {kSpaceOut, "model.layers.{L}.block_sparse_moe.routed_expert_up_proj.weight",
     "blk.{L}.ffn_routed_up.weight"},
    {kSpaceNorm, "model.layers.{L}.block_sparse_moe.routed_expert_norm.weight",
     "blk.{L}.ffn_routed_norm.weight"},
};

// Each block of layers starts a new sum, before its first mixer.
Connection attention_residual(Decoder& decoder, Site site) {
  const std::uint32_t block = decoder.config.count(kBlockLayers, 12);
  const std::uint32_t mixers_passed =
      site == kEnd ? decoder.layer_count() : decoder.layer() + (site == kFeedForward ? 1 : 0);
  const std::uint32_t earlier = base::divide_up(mixers_passed, block);
  if (site == kEnd) decoder.set_streams(std::vector<float>(1 + earlier));
  Connection connection = plain_connection(decoder, site);
  const WeightId query = decoder.config.is_gguf()
                             ? add_ones(decoder, {kDepthNorm, site}, {decoder.hidden()})
                             : decoder.numbers({kDepthQuery, site}, {decoder.hidden()});
  connection.streams =
      AttentionResidual{.earlier = earlier,
                        .key_norm = decoder.norm({kDepthNorm, site}, decoder.hidden()),
                        .query = query,
                        .starts_sum = site == kMixer && decoder.layer() % block == 0};
  return connection;
}

constexpr ClassDefaults kDefaults{.layers = 93,
                                  .hidden = 7168,
                                  .heads = 96,
                                  .vocabulary = 163840,
                                  .context = 1 << 20,
                                  .epsilon = 1e-5F,
                                  .activation = "situ",
                                  .connection = attention_residual};

LatentAttention gated_latent_attention(Decoder& decoder) {
  LatentAttention a = latent_attention(decoder, kKimiLatent);
  if (has_optional(decoder, "mla_use_output_gate", kAttentionGate))
    a.gate = decoder.linear(kAttentionGate, a.heads * a.value_width, decoder.hidden());
  return a;
}

Network narrow_network(Decoder& decoder) {
  const std::optional<std::uint32_t> width = decoder.config.count(kSpaceWidth);
  Network network = grouped_network(
      decoder, {.experts = 896, .top_k = 16, .width = 3072, .scale = 1, .inputs = width});
  if (!width) return network;
  LatentMoe& space = network.description.space.emplace(
      LatentMoe{*width, decoder.linear(kSpaceIn, *width, decoder.hidden()),
                decoder.linear(kSpaceOut, decoder.hidden(), *width)});
  if (has_optional(decoder, "latent_moe_use_norm", kSpaceNorm))
    space.norm = decoder.norm(kSpaceNorm, *width);
  return network;
}

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  const std::vector<bool> recurrent = kimi_recurrent_layers(decoder);
  const std::vector<bool> dense = dense_layers(decoder, 1);
  while (!decoder.is_done()) {
    Mixer mixer = recurrent[decoder.layer()] ? Mixer(channel_delta_net(decoder, 96))
                                             : Mixer(gated_latent_attention(decoder));
    Network network = dense[decoder.layer()]
                          ? dense_network(decoder, config.count(key::kFeedForwardWidth, 33792))
                          : narrow_network(decoder);
    network.description.gating = {kernels::Gating::kSitu, config.number(kGateLimit, 4),
                                  config.number(kUpLimit, 25)};
    decoder.add_layer(std::move(mixer), std::move(network));
  }
  return decoder.finish();
}

}  // namespace

Family kimi_k3() {
  return {.name = "kimi_k3",
          .gguf_architecture = "kimi-k3",
          .converts = false,
          .tensor_names = kNames,
          .inherited_names = kimi_tensor_names(),
          .describe = describe};
}

}  // namespace larder::families::known
