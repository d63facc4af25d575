// The blocks that families share. Each function takes its settings, and its tensors for the layer
// that the decoder is building.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

#include "shared/families/decoder.h"

namespace larder::families {

namespace key {

inline constexpr Key kQueryLatent{"q_lora_rank", "attention.q_lora_rank", kMaxWidth};
inline constexpr Key kLatent{"kv_lora_rank", "attention.kv_lora_rank", 4096};
inline constexpr Key kRotatedWidth{"qk_rope_head_dim", "rope.dimension_count", 1024};
inline constexpr Key kExpandedKeyWidth{"", "attention.key_length_mla", 1024};
inline constexpr Key kExpandedValueWidth{"v_head_dim", "attention.value_length_mla", 1024};
inline constexpr Key kIndexHeads{"index_n_heads", "attention.indexer.head_count", 1024};
inline constexpr Key kIndexWidth{"index_head_dim", "attention.indexer.key_length", 1024};
inline constexpr Key kIndexedKeys{"index_topk", "attention.indexer.top_k", 1 << 16};
inline constexpr Key kIndexedLayers{"indexer_types", "attention.indexer.types"};

inline constexpr Key kTaps{"linear_conv_kernel_dim", "ssm.conv_kernel", 64};
inline constexpr Key kDeltaKeyWidth{"linear_key_head_dim", "ssm.state_size", 1024};
inline constexpr Key kDeltaKeyHeads{"linear_num_key_heads", "ssm.group_count", 1024};
inline constexpr Key kDeltaValueHeads{"linear_num_value_heads", "ssm.time_step_rank", 1024};
inline constexpr Key kDeltaValueChannels{"", "ssm.inner_size", kMaxWidth};
inline constexpr Key kRecurrentLayers{"layer_types", "attention.recurrent_layers"};
inline constexpr Key kAttentionInterval{"full_attention_interval", "full_attention_interval"};

inline constexpr Key kRoutedExperts{"n_routed_experts", "expert_count", kExperts.most,
                                    "num_experts"};
inline constexpr Key kDenseLayers{"first_k_dense_replace", "leading_dense_block_count",
                                  checkpoint::Keys::kMaxCount, "dense_mlp_idx"};
inline constexpr Key kSharedExperts{"n_shared_experts", "expert_shared_count", 64,
                                    "num_shared_experts"};
inline constexpr Key kSharedWidth{"shared_expert_intermediate_size",
                                  "expert_shared_feed_forward_length", kMaxWidth};
inline constexpr Key kGroups{"n_group", "expert_group_count", kMaxExpertGroups, "num_expert_group"};
inline constexpr Key kTopKGroups{"topk_group", "expert_group_used_count", kMaxExpertGroups};
inline constexpr Key kRoutedScale{"routed_scaling_factor", "expert_weights_scale"};
// In GGUF, 1 is softmax and 2 is sigmoid.
inline constexpr Key kScoring{"scoring_func", "expert_gating_func", 255,
                              "moe_router_activation_func"};

inline constexpr Key kRatios{"compress_ratios", "attention.compress_ratios", 1024};

inline constexpr Key kWindowedLayers{"layer_types", "attention.sliding_window_pattern"};
inline constexpr Key kClip{"clip_qkv", "attention.clamp_kqv"};
inline constexpr Key kAttentionScale{"attention_multiplier", "attention.scale"};
inline constexpr Key kEmbeddingScale{"embedding_multiplier", "embedding_scale"};
inline constexpr Key kResidualScale{"residual_multiplier", "residual_scale"};
inline constexpr Key kLogitDivisor{"logits_scaling", "logit_scale"};

}  // namespace key

// transformers has this in the latent norms and the index keys', whatever the settings say.
inline constexpr float kInnerEpsilon = 1e-6F;

inline float inverse_root(double width) { return static_cast<float>(1 / std::sqrt(width)); }

// tensor_forms.cc

// A tensor that config.json announces with `flag`, and GGUF only by having it.
bool has_optional(const Decoder& decoder, std::string_view flag, Part part);
// Two matrices over one input. Where the second is absent, its rows follow the first's.
std::pair<StoredMatrix, StoredMatrix> take_pair(Decoder& decoder, Part first,
                                                std::uint32_t first_rows, Part second,
                                                std::uint32_t second_rows, std::uint32_t columns);
// A mixer's query, key and value projections, which a GGUF may fuse into one tensor.
class QkvTensors {
 public:
  static constexpr std::array kWeights{Role::kQuery, Role::kKey, Role::kValue};
  static constexpr std::array kBiases{Role::kQueryBias, Role::kKeyBias, Role::kValueBias};

  QkvTensors(Decoder& decoder, const std::array<std::uint32_t, 3>& rows)
      : decoder_(decoder), rows_(rows) {}

  // `which` counts in that order.
  Linear linear(std::size_t which) const;
  bool has_bias(std::size_t which) const;
  WeightId bias(std::size_t which) const;

 private:
  std::uint32_t rows_before(std::size_t which) const;

  Decoder& decoder_;
  std::array<std::uint32_t, 3> rows_;
};
// For a factor that GGUF's converter has multiplied into `product`.
WeightId add_ones(Decoder& decoder, Part product, const Shape& shape);

// attention.cc

struct HeadShape {
  std::uint32_t heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t key_width = 0;
  std::uint32_t value_width = 0;
};

// The four projections, and no RoPE.
Attention attention_heads(Decoder& decoder, const HeadShape& shape, bool gated = false);
Attention grouped_attention(Decoder& decoder, bool gated = false);
// Qwen3.5's: with a gate, and a norm for each head's query and key.
Attention gated_attention(Decoder& decoder);
void keep_only_window(Attention& attention, std::uint32_t window);

// latent_attention.cc

struct LatentDefaults {
  std::uint32_t query_latent_width = 0;
  std::uint32_t plain_width = 0;
  std::uint32_t value_width = 0;
  std::uint32_t rotated_width = 64;
  bool rotates = true;  // if not, those channels are there all the same
  float epsilon = kInnerEpsilon;
};

LatentAttention latent_attention(Decoder& decoder, const LatentDefaults& defaults);

// indexers.cc

struct IndexDefaults {
  std::uint32_t heads = 0;
  std::uint32_t top_k = 0;
};

SlotId add_key_slot(Decoder& decoder, std::uint32_t width, std::uint32_t ratio);
void pool_groups(Decoder& decoder, Compressor& compressor);
void pool_by_gates(Decoder& decoder, Site site, Compressor& compressor);
// With no keys yet.
Indexer indexer_heads(Decoder& decoder, const IndexDefaults& defaults, std::uint32_t query_columns);
// For an indexer whose `budget` counts tokens.
void choose_groups_of(std::uint32_t ratio, const Config& config, const Key& budget,
                      Indexer& indexer);
// DeepSeek V3.2's and GLM's. Any pooling is the caller's to add.
Indexer latent_indexer(Decoder& decoder, const LatentAttention& attention, std::uint32_t ratio,
                       std::uint32_t default_heads = 32);
// Those with an indexer of their own.
std::vector<bool> indexed_layers(const Decoder& decoder);

// delta_nets.cc

DeltaNet delta_net(Decoder& decoder);
// Those that have it. `others` are the names of the other kinds.
std::vector<bool> delta_layers(const Decoder& decoder,
                               std::initializer_list<std::string_view> others);
// Kimi's, with a decay for each channel.
DeltaNet channel_delta_net(Decoder& decoder, std::uint32_t default_heads,
                           std::optional<float> default_least_log_decay = {});
// Those that have it, if the settings list them. `others` are the names of the other kinds.
std::optional<std::vector<bool>> channel_delta_layers(
    const Decoder& decoder, std::initializer_list<std::string_view> others);

// hyper_connections.cc

std::uint32_t stream_count(const Config& config);
// Unless the family has set the lanes, they start with equal weights.
Connection hyper_connection(Decoder& decoder, Site site);

// networks.cc

struct Mixture {
  std::uint32_t experts = 0;
  std::uint32_t top_k = 0;
  std::uint32_t width = 0;
  bool renormalise = false;
  bool interleaved = false;             // gate and up rows take turns
  bool by_columns = false;              // as gpt-oss has them in safetensors, unless MXFP4
  std::optional<std::uint32_t> inputs;  // of an expert, if not the hidden size
  std::uint32_t shared_scores = 0;
};

std::vector<bool> dense_layers(const Decoder& decoder, std::uint32_t default_leading);
// Of a routed expert in this layer.
std::uint32_t expert_width(const Decoder& decoder, std::uint32_t class_default);
kernels::Gating limited_gating(const Decoder& decoder);

Network dense_network(Decoder& decoder, std::uint32_t width);
Network routed_network(Decoder& decoder, const Mixture& mixture);
SharedExpert shared_expert(Decoder& decoder, std::uint32_t width);
// Qwen3.5's: one shared expert, under a gate.
Network gated_shared_network(Decoder& decoder, const Mixture& mixture);

struct MixtureKeys {
  Key experts = key::kRoutedExperts;
  Key top_k = key::kTopK;
};

struct GroupedDefaults {
  std::uint32_t experts = 256;
  std::uint32_t top_k = 8;
  std::uint32_t width = 2048;
  float scale = 2.5F;
  std::uint32_t groups = 1;
  std::uint32_t top_k_groups = 1;
  Scoring scoring = Scoring::kSigmoid;
  bool has_bias = true;
  bool gguf_renormalises = false;  // where the file does not say
  std::optional<std::uint32_t> inputs;
  MixtureKeys keys;
};

// DeepSeek V3's: scores with a selection bias, groups, and shared experts.
Network grouped_network(Decoder& decoder, const GroupedDefaults& defaults);

}  // namespace larder::families
