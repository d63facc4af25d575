// The blocks that families share, each with the names of its tensors. A function reads its block's
// settings, and takes its tensors for the layer that the decoder is building.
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
inline constexpr Key kRotatingLayers{"", "attention.rope_pattern"};
inline constexpr Key kLayerNormEpsilon{"", "attention.layer_norm_epsilon"};
inline constexpr Key kClip{"clip_qkv", "attention.clamp_kqv"};
inline constexpr Key kAttentionScale{"attention_multiplier", "attention.scale"};
inline constexpr Key kEmbeddingScale{"embedding_multiplier", "embedding_scale"};
inline constexpr Key kResidualScale{"residual_multiplier", "residual_scale"};
inline constexpr Key kLogitCap{"final_logit_softcapping", "final_logit_softcapping"};
inline constexpr Key kLogitDivisor{"logits_scaling", "logit_scale"};

}  // namespace key

// transformers uses this for MLA's latent norms and the indexer's key norm, whatever the config.
inline constexpr float kInnerEpsilon = 1e-6F;

inline float inverse_root(double width) { return static_cast<float>(1 / std::sqrt(width)); }

// tensor_forms.cc

// Whether an optional tensor applies: config.json sets `flag`, and a GGUF simply holds the tensor.
bool has_optional(const Decoder& decoder, std::string_view flag, const TensorName& name);
// Two matrices over one input. Where the second is absent, its rows follow the first's.
std::pair<StoredMatrix, StoredMatrix> take_pair(Decoder& decoder, const TensorName& first,
                                                std::uint32_t first_rows, const TensorName& second,
                                                std::uint32_t second_rows, std::uint32_t columns);
// A mixer's query, key and value projections, which a GGUF may fuse into one tensor.
class QkvTensors {
 public:
  QkvTensors(Decoder& decoder, const std::array<std::uint32_t, 3>& rows)
      : decoder_(decoder), rows_(rows) {}

  // `which` is 0 for the query, 1 for the key and 2 for the value.
  Linear linear(std::size_t which) const;
  bool has_bias(std::size_t which) const;
  WeightId bias(std::size_t which) const;

 private:
  std::uint32_t rows_before(std::size_t which) const;

  Decoder& decoder_;
  std::array<std::uint32_t, 3> rows_;
};
// Of a matrix that is as wide as the residual stream. GGUF drops an extent of one.
std::uint32_t rows_of(const Decoder& decoder, const TensorName& name);
// A classifier, which must have one label to be a reranker's.
Linear score_row(Decoder& decoder, const TensorName& name);
// All ones, in place of a factor that GGUF's converter has already multiplied into `product`.
WeightId add_ones(Decoder& decoder, const TensorName& product, const Shape& shape);

// attention.cc: grouped-query attention (GQA)

// The second GGUF spellings here, and in kDecayBias and kSelectionBias, are Ollama's.
inline constexpr TensorName kQuery{".self_attn.q_proj.weight", ".attn_q.weight"};
inline constexpr TensorName kKey{".self_attn.k_proj.weight", ".attn_k.weight"};
inline constexpr TensorName kValue{".self_attn.v_proj.weight", ".attn_v.weight"};
inline constexpr TensorName kOutput{".self_attn.o_proj.weight",
                                    ".attn_output.weight|.attn_out.weight"};
inline constexpr TensorName kQueryBias{".self_attn.q_proj.bias", ".attn_q.bias"};
inline constexpr TensorName kKeyBias{".self_attn.k_proj.bias", ".attn_k.bias"};
inline constexpr TensorName kValueBias{".self_attn.v_proj.bias", ".attn_v.bias"};
inline constexpr TensorName kOutputBias{".self_attn.o_proj.bias",
                                        ".attn_output.bias|.attn_out.bias"};
inline constexpr TensorName kQueryNorm{".self_attn.q_norm.weight", ".attn_q_norm.weight"};
inline constexpr TensorName kKeyNorm{".self_attn.k_norm.weight", ".attn_k_norm.weight"};
inline constexpr TensorName kSinks{".self_attn.sinks", ".attn_sinks.weight|.attn_sinks"};
inline constexpr TensorName kAttentionGate{".self_attn.g_proj.weight", ".attn_gate.weight"};
// The query's rows, then the key's, then the value's.
inline constexpr TensorName kFusedQkv{"", ".attn_qkv.weight"};
inline constexpr TensorName kFusedQkvBias{"", ".attn_qkv.bias"};

struct HeadShape {
  std::uint32_t heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t key_width = 0;
  std::uint32_t value_width = 0;
};

// As Attention's `key` and `value` say.
enum class Projected { kKeysAndValues, kKeys, kNeither };

HeadShape head_shape(const Decoder& decoder);
// For a count that depends on the kind of layer. config.json has a key for each kind, and GGUF
// lists the layers under one.
std::uint32_t count_in_layer(const Decoder& decoder, const Key& key, std::uint32_t class_default);
// The projections, and no RoPE.
Attention attention_heads(Decoder& decoder, const HeadShape& shape, bool gated = false,
                          Projected projected = Projected::kKeysAndValues);
Attention grouped_query_attention(Decoder& decoder, bool gated = false);
// A norm for each head's query and key.
void add_head_norms(Decoder& decoder, Attention& attention);
// Qwen3.5's: with a gate, and a norm for each head's query and key.
Attention gated_attention(Decoder& decoder);
void keep_only_window(Attention& attention, std::uint32_t window);
// Whether layer_types gives this layer a sliding window, if the settings have that list.
std::optional<bool> is_listed_windowed(const Decoder& decoder);
// MiniMax's, whose releases give the rotated width and not its share of a head.
RopeDefaults rope_of_rotary_dim(const Config& config, double theta);

// latent_attention.cc: multi-head latent attention (MLA)

inline constexpr TensorName kQueryDown{".self_attn.q_a_proj.weight", ".attn_q_a.weight"};
inline constexpr TensorName kQueryLatentNorm{".self_attn.q_a_layernorm.weight",
                                             ".attn_q_a_norm.weight"};
inline constexpr TensorName kQueryUp{".self_attn.q_b_proj.weight", ".attn_q_b.weight"};
inline constexpr TensorName kLatent{".self_attn.kv_a_proj_with_mqa.weight",
                                    ".attn_kv_a_mqa.weight"};
inline constexpr TensorName kLatentNorm{".self_attn.kv_a_layernorm.weight",
                                        ".attn_kv_a_norm.weight"};
// For each head, its key rows and then its value rows.
inline constexpr TensorName kLatentUp{".self_attn.kv_b_proj.weight", ".attn_kv_b.weight"};
inline constexpr TensorName kLatentKeys{"", ".attn_k_b.weight"};    // [head, latent, channel]
inline constexpr TensorName kLatentValues{"", ".attn_v_b.weight"};  // [head, channel, latent]

struct LatentDefaults {
  std::uint32_t query_latent_width = 0;
  std::uint32_t plain_width = 0;
  std::uint32_t value_width = 0;
  std::uint32_t rotated_width = 64;
  bool rotates = true;  // without RoPE, its channels are still there
  float epsilon = kInnerEpsilon;
  bool has_query_latent = true;       // or else q_lora_rank is not heeded
  bool unrotated_are_plain = false;   // without RoPE, its channels come from the latent too
  std::optional<SlotId> shared_slot;  // an earlier layer's latents, in place of its own
};

LatentAttention latent_attention(Decoder& decoder, const LatentDefaults& defaults);

// indexers.cc: the indexers and compressors of sparse attention

inline constexpr TensorName kIndexQuery{".self_attn.indexer.wq_b.weight",
                                        ".indexer.attn_q_b.weight"};
inline constexpr TensorName kIndexWeights{".self_attn.indexer.weights_proj.weight",
                                          ".indexer.proj.weight"};
inline constexpr TensorName kIndexKey{".self_attn.indexer.wk.weight", ".indexer.attn_k.weight"};
inline constexpr TensorName kIndexKeyNorm{".self_attn.indexer.k_norm.weight",
                                          ".indexer.k_norm.weight"};
inline constexpr TensorName kIndexKeyNormBias{".self_attn.indexer.k_norm.bias",
                                              ".indexer.k_norm.bias"};

struct IndexDefaults {
  std::uint32_t heads = 0;
  std::uint32_t top_k = 0;
};

SlotId add_key_slot(Decoder& decoder, std::uint32_t width, std::uint32_t ratio);
void pool_groups(Decoder& decoder, Compressor& compressor);
void pool_by_gates(Decoder& decoder, const TensorName& gate, Compressor& compressor);
// The indexer's query side. The caller adds its keys.
Indexer indexer_heads(Decoder& decoder, const IndexDefaults& defaults, std::uint32_t query_columns);
// Converts the indexer's top-k from tokens, which the key `budget` counts, to groups of `ratio`.
void select_groups_of(std::uint32_t ratio, const Config& config, const Key& budget,
                      Indexer& indexer);
// DeepSeek V3.2's and GLM's. The caller adds any compression of the keys. Its queries come from
// the attention's query latent, or else from `query_columns` of the layer's input.
Indexer latent_indexer(Decoder& decoder, const LatentAttention& attention, std::uint32_t ratio,
                       std::uint32_t default_heads = 32,
                       std::optional<std::uint32_t> query_columns = {});
// Which layers have their own indexer. The first has.
std::vector<bool> indexed_layers(const Decoder& decoder, std::uint32_t default_every = 1);

// delta_nets.cc: Gated DeltaNet, and Kimi Delta Attention (KDA)

// kDeltaInputs holds queries, keys and values. The self_attn spellings are KDA's.
inline constexpr TensorName kDeltaInputs{".linear_attn.in_proj_qkv.weight", ".attn_qkv.weight"};
inline constexpr TensorName kDeltaConvolution{".linear_attn.conv1d.weight", ".ssm_conv1d.weight"};
inline constexpr TensorName kQueryConvolution{".self_attn.q_conv1d.weight", ".ssm_conv1d_q.weight"};
inline constexpr TensorName kKeyConvolution{".self_attn.k_conv1d.weight", ".ssm_conv1d_k.weight"};
inline constexpr TensorName kValueConvolution{".self_attn.v_conv1d.weight", ".ssm_conv1d_v.weight"};
inline constexpr TensorName kDeltaGate{".linear_attn.in_proj_z.weight", ".attn_gate.weight"};
inline constexpr TensorName kDeltaGateDown{".self_attn.g_a_proj.weight", ".ssm_g_a.weight"};
inline constexpr TensorName kDeltaBeta{".linear_attn.in_proj_b.weight|.self_attn.b_proj.weight",
                                       ".ssm_beta.weight"};
inline constexpr TensorName kDeltaDecay{".linear_attn.in_proj_a.weight", ".ssm_alpha.weight"};
inline constexpr TensorName kDeltaDecayDown{".self_attn.f_a_proj.weight", ".ssm_f_a.weight"};
inline constexpr TensorName kDecayBias{".linear_attn.dt_bias|.self_attn.dt_bias",
                                       ".ssm_dt.bias|.ssm_dt"};
inline constexpr TensorName kDecayRate{".linear_attn.A_log|.self_attn.A_log", ".ssm_a"};
inline constexpr TensorName kDeltaNorm{".linear_attn.norm.weight|.self_attn.o_norm.weight",
                                       ".ssm_norm.weight"};
inline constexpr TensorName kDeltaOutput{".linear_attn.out_proj.weight", ".ssm_out.weight"};

// Qwen3-Next's: see DeltaNet::input_has_gates. GGUF's converter may have parted the first.
inline constexpr TensorName kDeltaInputsAndGates{".linear_attn.in_proj_qkvz.weight",
                                                 ".ssm_in.weight"};
inline constexpr TensorName kDeltaBetasAndDecays{".linear_attn.in_proj_ba.weight",
                                                 ".ssm_ba.weight"};

DeltaNet delta_net(Decoder& decoder);
// Which layers are Gated DeltaNet. `others` are the other values allowed in layer_types.
std::vector<bool> delta_layers(const Decoder& decoder,
                               std::initializer_list<std::string_view> others);
// KDA, which has a decay for each channel.
DeltaNet channel_delta_net(Decoder& decoder, std::uint32_t default_heads,
                           std::optional<float> default_least_log_decay = {});
// Which layers are KDA, if the settings list them. `others` is as above.
std::optional<std::vector<bool>> channel_delta_layers(
    const Decoder& decoder, std::initializer_list<std::string_view> others);

// mamba.cc: Mamba-2

inline constexpr TensorName kMambaInput{".mixer.in_proj.weight", ".ssm_in.weight"};
inline constexpr TensorName kMambaConvolution{".mixer.conv1d.weight", ".ssm_conv1d.weight"};
inline constexpr TensorName kMambaConvolutionBias{".mixer.conv1d.bias", ".ssm_conv1d.bias"};
inline constexpr TensorName kMambaStepBias{".mixer.dt_bias", ".ssm_dt.bias"};
inline constexpr TensorName kMambaRate{".mixer.A_log", ".ssm_a"};
inline constexpr TensorName kMambaSkip{".mixer.D", ".ssm_d"};
inline constexpr TensorName kMambaNorm{".mixer.norm.weight", ".ssm_norm.weight"};
inline constexpr TensorName kMambaOutput{".mixer.out_proj.weight", ".ssm_out.weight"};

Mamba mamba(Decoder& decoder);

// hyper_connections.cc

inline constexpr NamesByPlace kHyperWeights{{".hc_attn_fn", ".hc_attn_fn.weight"},
                                            {".hc_ffn_fn", ".hc_ffn_fn.weight"},
                                            {"model.hc_head_fn", "output_hc_fn.weight"}};
inline constexpr NamesByPlace kHyperBiases{{".hc_attn_base", ".hc_attn_base.weight"},
                                           {".hc_ffn_base", ".hc_ffn_base.weight"},
                                           {"model.hc_head_base", "output_hc_base.weight"}};
inline constexpr NamesByPlace kHyperScales{{".hc_attn_scale", ".hc_attn_scale.weight"},
                                           {".hc_ffn_scale", ".hc_ffn_scale.weight"},
                                           {"model.hc_head_scale", "output_hc_scale.weight"}};

std::uint32_t stream_count(const Config& config);
// Unless the family has set the streams, they start with equal weights.
Connection hyper_connection(Decoder& decoder, Place place);
// Hy4's, which read and write the streams and do not mix them.
Connection unmixed_hyper_connection(Decoder& decoder, Place place);
// Each `block` layers start a new sum, before their first mixer. The caller adds the inputs.
AttentionResidual attention_over_depth(Decoder& decoder, Place place, std::uint32_t block);

// networks.cc: feed-forward networks, dense and mixture-of-experts (MoE)

inline constexpr TensorName kDenseGate{".mlp.gate_proj.weight", ".ffn_gate.weight"};
inline constexpr TensorName kDenseUp{".mlp.up_proj.weight", ".ffn_up.weight"};
inline constexpr TensorName kDenseDown{".mlp.down_proj.weight", ".ffn_down.weight"};
inline constexpr TensorName kRouter{".mlp.gate.weight", ".ffn_gate_inp.weight"};
inline constexpr TensorName kSelectionBias{".mlp.gate.e_score_correction_bias",
                                           ".exp_probs_b.bias|.exp_probs_b"};
inline constexpr TensorName kSharedGate{
    ".mlp.shared_experts.gate_proj.weight|.mlp.shared_expert.gate_proj.weight",
    ".ffn_gate_shexp.weight"};
inline constexpr TensorName kSharedUp{
    ".mlp.shared_experts.up_proj.weight|.mlp.shared_expert.up_proj.weight", ".ffn_up_shexp.weight"};
inline constexpr TensorName kSharedDown{
    ".mlp.shared_experts.down_proj.weight|.mlp.shared_expert.down_proj.weight",
    ".ffn_down_shexp.weight"};
inline constexpr TensorName kSharedWeight{".mlp.shared_expert_gate.weight",
                                          ".ffn_gate_inp_shexp.weight"};
inline constexpr TensorName kExpertGate{".mlp.experts.{E}.gate_proj.weight"};
inline constexpr TensorName kExpertUp{".mlp.experts.{E}.up_proj.weight"};
inline constexpr TensorName kExpertDown{".mlp.experts.{E}.down_proj.weight"};
inline constexpr TensorName kLatentIn{"", ".ffn_latent_down.weight"};
inline constexpr TensorName kLatentOut{"", ".ffn_latent_up.weight"};
// All of a layer's experts: [expert, row, column]. In kStackedGateUp, gate rows precede up rows.
inline constexpr TensorName kStackedGate{"", ".ffn_gate_exps.weight"};
inline constexpr TensorName kStackedUp{"", ".ffn_up_exps.weight"};
inline constexpr TensorName kStackedDown{".mlp.experts.down_proj", ".ffn_down_exps.weight"};
inline constexpr TensorName kStackedGateUp{".mlp.experts.gate_up_proj", ".ffn_gate_up_exps.weight"};
// Their biases: [expert, row].
inline constexpr TensorName kGateBiases{"", ".ffn_gate_exps.bias"};
inline constexpr TensorName kUpBiases{"", ".ffn_up_exps.bias"};
inline constexpr TensorName kDownBiases{".mlp.experts.down_proj_bias", ".ffn_down_exps.bias"};
inline constexpr TensorName kGateUpBiases{".mlp.experts.gate_up_proj_bias",
                                          ".ffn_gate_up_exps.bias"};

struct MoeSettings {
  std::uint32_t experts = 0;
  std::uint32_t top_k = 0;
  std::uint32_t width = 0;
  bool renormalise = false;
  bool interleaved = false;             // gate and up rows alternate
  bool by_columns = false;              // as gpt-oss has them in safetensors, unless MXFP4
  std::optional<std::uint32_t> inputs;  // of an expert, if not the hidden size
  std::uint32_t shared_scores = 0;
  bool gated = true;
};

std::vector<bool> dense_layers(const Decoder& decoder, std::uint32_t default_leading);
// Whether mlp_only_layers or decoder_sparse_step makes this layer dense, as in Qwen's configs.
bool is_mlp_only(const Decoder& decoder, std::uint32_t default_leading = 0);
// The intermediate size of this layer's routed experts.
std::uint32_t expert_width(const Decoder& decoder, std::uint32_t class_default);
// SwiGLU, clamped at this layer's swiglu_limit.
kernels::Gating clamped_gating(const Decoder& decoder);

Network dense_network(Decoder& decoder, std::uint32_t width, bool gated = true);
Network routed_network(Decoder& decoder, const MoeSettings& moe);
SharedExpert shared_expert(Decoder& decoder, std::uint32_t width, bool gated = true);
LatentMoe latent_space(Decoder& decoder, std::uint32_t width);
// Qwen3.5's: one shared expert, under a gate.
Network gated_shared_network(Decoder& decoder, const MoeSettings& moe);

struct MoeKeys {
  Key experts = key::kRoutedExperts;
  Key top_k = key::kTopK;
  Key width = key::kExpertWidth;
  Key scale = key::kRoutedScale;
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
  MoeKeys keys;
  bool has_shared = true;  // or else the family adds any itself
  bool gated = true;
  bool interleaved = false;
};

// DeepSeek V3's: scores with a selection bias, groups, and shared experts.
Network grouped_network(Decoder& decoder, const GroupedDefaults& defaults);

}  // namespace larder::families
