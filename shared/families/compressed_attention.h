// What DeepSeek V4 and V4.1 have in common.
#pragma once

#include <span>
#include <vector>

#include "shared/families/blocks.h"

namespace larder::families {

std::span<const TensorName> pooled_tensor_names();

// For each layer, the tokens that an entry stands for. Zero where it has only a window.
std::vector<std::uint32_t> listed_ratios(const Decoder& decoder);

// With no entries yet.
CompressedAttention window_attention(Decoder& decoder, bool has_entries);

// Of `width` channels, from the layer's input. Pooling and a slot are the caller's to add.
Compressor plain_compressor(Decoder& decoder, Site site, std::uint32_t width,
                            bool overlaps = false);

Network limited_network(Decoder& decoder, bool has_bias, const MixtureKeys& keys = {});

}  // namespace larder::families
