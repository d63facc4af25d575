// What a family lends to those that are built on it.
#pragma once

#include "shared/families/blocks.h"
#include "shared/families/family.h"

namespace larder::families::known {

namespace deepseek_v3 {
Family family();
}

namespace llama {
Family family();
}

namespace minimax_m2 {
Family family();
}

namespace qwen4_exp {

// The defaults in which the config classes differ.
struct Sizes {
  std::uint32_t index_heads = 4;
  std::uint32_t index_width = 128;
  std::optional<std::uint32_t> dense_width;  // only in a family without experts
};

Family family();
Model describe(const Config& config, Weights& weights, const Sizes& sizes);

}  // namespace qwen4_exp

namespace inkling {

Family family();
// Whether the decoder's layer has a window.
bool is_local(const Decoder& decoder);
HeadShape layer_heads(const Decoder& decoder, bool local, std::uint32_t default_heads,
                      std::uint32_t default_kv_heads);

}  // namespace inkling

namespace inkling2 {

inline constexpr Key kBlockLayers{"n_layers_per_attn_res_block", "attn_res.block_size", 1024};

// The defaults in which the config classes differ.
struct Sizes {
  std::uint32_t experts, expert_width, scaling_floor;
};

Family family();
Connection connection(Decoder& decoder, Place place);
Layer layer(Decoder& decoder, const Sizes& sizes);
Model finish(Decoder& decoder);

constexpr ClassDefaults class_defaults(std::uint32_t layers, std::uint32_t hidden,
                                       std::uint32_t heads, BlockHead (*block_head)(Decoder&)) {
  return {.layers = layers,
          .hidden = hidden,
          .heads = heads,
          .vocabulary = 201024,
          .context = 1 << 20,
          .epsilon = 1e-6F,
          .norms_embedding = true,
          .connection = connection,
          .block_head = block_head};
}

}  // namespace inkling2

}  // namespace larder::families::known
