// gpt-oss: sinks, a short window in every other layer, and a bias on nearly everything.
#include "shared/families/blocks.h"
#include "shared/families/family.h"

namespace larder::families::known {
namespace {

constexpr ClassDefaults kDefaults{
    .layers = 36,
    .hidden = 2880,
    .heads = 64,
    .kv_heads = 8,
    .head_width = 64,
    .vocabulary = 201088,
    .context = 131072,
    .epsilon = 1e-5F,
    .rope = {.theta = 150000,
             .scaling = R"({"type": "yarn", "factor": 32, "truncate": false,
                             "original_max_position_embeddings": 4096})",
             .gguf_truncates = false},
    .attention_bias = true};

constexpr TensorName kNames[] = {
    {Role::kFeedForwardNorm, "", "blk.{L}.post_attention_norm.weight"},
    {Role::kRouter, "model.layers.{L}.mlp.router.weight", ""},
    {Role::kRouterBias, "model.layers.{L}.mlp.router.bias", "blk.{L}.ffn_gate_inp.bias"},
    {Role::kGateUpBiases, "model.layers.{L}.mlp.experts.gate_up_proj_bias",
     "blk.{L}.ffn_gate_up_exps.bias"},
    {Role::kGateBiases, "", "blk.{L}.ffn_gate_exps.bias"},
    {Role::kUpBiases, "", "blk.{L}.ffn_up_exps.bias"},
    {Role::kDownBiases, "model.layers.{L}.mlp.experts.down_proj_bias",
     "blk.{L}.ffn_down_exps.bias"},
};

bool is_ollamas(const Config& config) { return config.architecture() == "gptoss"; }

void refuse_unsupported(const Decoder& decoder) {
  constexpr Key kTheta{"", "rope.freq_base"}, kWindowTheta{"", "rope.freq_base_swa"};
  const Config& config = decoder.config;
  if (config.has(kWindowTheta) && config.number(kWindowTheta) != config.number(kTheta))
    config.refuse(kWindowTheta, "all of this family's layers have the same RoPE");
  // Before GGUF had a number for MXFP4, Ollama gave it a withdrawn one, and a layout of its own.
  const TensorId experts = decoder.id(Role::kStackedDown);
  if (is_ollamas(config) && decoder.weights.has(experts) && !decoder.weights.tensor(experts).type) {
    decoder.weights.refuse_tensor(experts,
                                  "has a type that is not supported, as in Ollama's first gpt-oss "
                                  "files; `ollama pull` fetches the current one");
  }
}

Network biased_network(Decoder& decoder, const Mixture& mixture) {
  Network network = routed_network(decoder, mixture);
  FeedForward& description = network.description;
  description.gating = kernels::Gating::kSwigluOai;
  description.router->logits.bias = decoder.numbers(Role::kRouterBias, {mixture.experts});
  const auto add = [&](Role role, std::uint32_t rows) {
    description.biases.push_back(decoder.numbers(role, {mixture.experts, rows}));
  };
  if (mixture.interleaved) {
    add(Role::kGateUpBiases, 2 * mixture.width);
  } else {
    add(Role::kGateBiases, mixture.width);
    add(Role::kUpBiases, mixture.width);
  }
  add(Role::kDownBiases, decoder.hidden());
  return network;
}

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  refuse_unsupported(decoder);
  // A softmax over the picked logits equals a renormalised softmax over all of them.
  const Mixture mixture{
      .experts = config.count(key::kExperts, 128),
      .top_k = config.count(key::kTopK, 4),
      .width =
          config.is_gguf() ? expert_width(decoder, 0) : config.count(key::kFeedForwardWidth, 2880),
      .renormalise = true,
      // Ollama's fused experts keep the release's order of rows, and other converters' do not.
      .interleaved = !config.is_gguf() || (is_ollamas(config) && decoder.has(Role::kStackedGateUp)),
      .by_columns = !config.is_gguf()};
  const auto listed = config.layer_flags(key::kWindowedLayers, decoder.layer_count(),
                                         "sliding_attention", {"full_attention"});
  while (!decoder.is_done()) {
    Attention attention = grouped_attention(decoder);
    attention.sinks = decoder.numbers(Role::kSinks, {attention.heads});
    if (listed ? (*listed)[decoder.layer()] : decoder.layer() % 2 == 0) {
      keep_only_window(attention, config.count(key::kWindow, 128));
    }
    decoder.add_layer(attention, biased_network(decoder, mixture));
  }
  return decoder.finish();
}

}  // namespace

Family gpt_oss() {
  return {.name = "gpt_oss",
          .gguf_architecture = "gpt-oss",
          .tensor_names = kNames,
          .describe = describe};
}

}  // namespace larder::families::known
