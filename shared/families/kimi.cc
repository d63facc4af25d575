#include "shared/families/kimi.h"

namespace larder::families {
namespace {

constexpr Key kRecurrentList{"kda_layers", ""};

}  // namespace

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
