// The tensors around a draft head's layer, which a family builds like its other layers.
#pragma once

#include <span>

#include "shared/families/decoder.h"

namespace larder::families {

std::span<const TensorName> draft_head_names();

// While the decoder is at the head's layer.
MtpHead draft_head(Decoder& decoder);

}  // namespace larder::families
