// What Kimi Linear and Kimi K3 have in common.
#pragma once

#include <span>
#include <vector>

#include "shared/families/blocks.h"

namespace larder::families {

std::span<const TensorName> kimi_tensor_names();

// Those with the delta rule. The others have latent attention, with no positions.
std::vector<bool> kimi_recurrent_layers(const Decoder& decoder);

inline constexpr LatentDefaults kKimiLatent{
    .plain_width = 128, .value_width = 128, .rotates = false};

}  // namespace larder::families
