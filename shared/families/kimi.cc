#include "shared/families/kimi.h"

namespace larder::families {
namespace {

using enum Role;

constexpr TensorName kKimiNames[] = {
    {kRouter, "model.layers.{L}.block_sparse_moe.gate.weight", ""},
    {kSelectionBias, "model.layers.{L}.block_sparse_moe.gate.e_score_correction_bias", ""},
    {kSharedGate, "model.layers.{L}.block_sparse_moe.shared_experts.gate_proj.weight", ""},
    {kSharedUp, "model.layers.{L}.block_sparse_moe.shared_experts.up_proj.weight", ""},
    {kSharedDown, "model.layers.{L}.block_sparse_moe.shared_experts.down_proj.weight", ""},
    {kExpertGate, "model.layers.{L}.block_sparse_moe.experts.{E}.w1.weight", ""},
    {kExpertUp, "model.layers.{L}.block_sparse_moe.experts.{E}.w3.weight", ""},
    {kExpertDown, "model.layers.{L}.block_sparse_moe.experts.{E}.w2.weight", ""},
};

constexpr Key kRecurrentList{"kda_layers", ""};

}  // namespace

std::span<const TensorName> kimi_tensor_names() { return kKimiNames; }

std::vector<bool> kimi_recurrent_layers(const Decoder& decoder) {
  const Config& config = decoder.config;
  const std::uint32_t layers = decoder.layer_count();
  if (config.keys().flag("mla_use_nope") == false)
    config.keys().refuse("mla_use_nope", "this family's attention has no positions");
  auto listed = channel_delta_layers(decoder, {"full_attention"});
  if (const auto inner = config.within("linear_attn_config"); inner && !listed)
    listed = inner->listed_layers(kRecurrentList, layers, 1);
  if (listed) return *listed;
  std::vector<bool> recurrent(layers, true);
  for (std::uint32_t layer = 4; layer < layers; layer += 4) recurrent[layer] = false;
  return recurrent;
}

}  // namespace larder::families
