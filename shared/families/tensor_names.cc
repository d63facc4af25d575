#include "shared/families/tensor_names.h"

namespace larder::families {
namespace {

using enum Role;
using enum Site;

constexpr TensorName kCommonNames[] = {
    {kEmbedding, "model.embed_tokens.weight", "token_embd.weight"},
    {kFinalNorm, "model.norm.weight", "output_norm.weight"},
    {kHead, "lm_head.weight", "output.weight"},
    {kHeadBias, "lm_head.bias", "output.bias"},
    {kRopeDivisors, "", "rope_freqs.weight"},

    {kAttentionNorm, "model.layers.{L}.input_layernorm.weight", "blk.{L}.attn_norm.weight"},
    {kQuery, "model.layers.{L}.self_attn.q_proj.weight", "blk.{L}.attn_q.weight"},
    {kKey, "model.layers.{L}.self_attn.k_proj.weight", "blk.{L}.attn_k.weight"},
    {kValue, "model.layers.{L}.self_attn.v_proj.weight", "blk.{L}.attn_v.weight"},
    {kOutput, "model.layers.{L}.self_attn.o_proj.weight", "blk.{L}.attn_output.weight"},
    {kQueryBias, "model.layers.{L}.self_attn.q_proj.bias", "blk.{L}.attn_q.bias"},
    {kKeyBias, "model.layers.{L}.self_attn.k_proj.bias", "blk.{L}.attn_k.bias"},
    {kValueBias, "model.layers.{L}.self_attn.v_proj.bias", "blk.{L}.attn_v.bias"},
    {kOutputBias, "model.layers.{L}.self_attn.o_proj.bias", "blk.{L}.attn_output.bias"},
    {kQueryNorm, "model.layers.{L}.self_attn.q_norm.weight", "blk.{L}.attn_q_norm.weight"},
    {kKeyNorm, "model.layers.{L}.self_attn.k_norm.weight", "blk.{L}.attn_k_norm.weight"},
    {kSinks, "model.layers.{L}.self_attn.sinks", "blk.{L}.attn_sinks.weight"},
    // All the mixer's inputs in one tensor: the query's rows, the key's, and the value's.
    {{kQuery, kMixer}, "", "blk.{L}.attn_qkv.weight"},
    {{kQueryBias, kMixer}, "", "blk.{L}.attn_qkv.bias"},

    {kQueryDown, "model.layers.{L}.self_attn.q_a_proj.weight", "blk.{L}.attn_q_a.weight"},
    {kQueryLatentNorm, "model.layers.{L}.self_attn.q_a_layernorm.weight",
     "blk.{L}.attn_q_a_norm.weight"},
    {kQueryUp, "model.layers.{L}.self_attn.q_b_proj.weight", "blk.{L}.attn_q_b.weight"},
    {kLatent, "model.layers.{L}.self_attn.kv_a_proj_with_mqa.weight",
     "blk.{L}.attn_kv_a_mqa.weight"},
    {kLatentNorm, "model.layers.{L}.self_attn.kv_a_layernorm.weight",
     "blk.{L}.attn_kv_a_norm.weight"},
    {kLatentUp, "model.layers.{L}.self_attn.kv_b_proj.weight", "blk.{L}.attn_kv_b.weight"},
    {kLatentKeys, "", "blk.{L}.attn_k_b.weight"},
    {kLatentValues, "", "blk.{L}.attn_v_b.weight"},
    {kIndexQuery, "model.layers.{L}.self_attn.indexer.wq_b.weight",
     "blk.{L}.indexer.attn_q_b.weight"},
    {{kPoolValues, kIndex},
     "model.layers.{L}.self_attn.indexer.wk.weight",
     "blk.{L}.indexer.attn_k.weight"},
    {{kPoolNorm, kIndex},
     "model.layers.{L}.self_attn.indexer.k_norm.weight",
     "blk.{L}.indexer.k_norm.weight"},
    {{kPoolNormBias, kIndex},
     "model.layers.{L}.self_attn.indexer.k_norm.bias",
     "blk.{L}.indexer.k_norm.bias"},
    {kIndexWeights, "model.layers.{L}.self_attn.indexer.weights_proj.weight",
     "blk.{L}.indexer.proj.weight"},

    {kDeltaInputs, "model.layers.{L}.linear_attn.in_proj_qkv.weight", "blk.{L}.attn_qkv.weight"},
    {kDeltaGate, "model.layers.{L}.linear_attn.in_proj_z.weight", "blk.{L}.attn_gate.weight"},
    {kDeltaStrength, "model.layers.{L}.linear_attn.in_proj_b.weight", "blk.{L}.ssm_beta.weight"},
    {kDeltaDecay, "model.layers.{L}.linear_attn.in_proj_a.weight", "blk.{L}.ssm_alpha.weight"},
    {kDecayBias, "model.layers.{L}.linear_attn.dt_bias", "blk.{L}.ssm_dt.bias"},
    {kDecayRate, "model.layers.{L}.linear_attn.A_log", "blk.{L}.ssm_a"},
    {kConvolution, "model.layers.{L}.linear_attn.conv1d.weight", "blk.{L}.ssm_conv1d.weight"},
    {kDeltaNorm, "model.layers.{L}.linear_attn.norm.weight", "blk.{L}.ssm_norm.weight"},
    {kDeltaOutput, "model.layers.{L}.linear_attn.out_proj.weight", "blk.{L}.ssm_out.weight"},

    // Kimi's form of the delta rule.
    {kDeltaGate, "model.layers.{L}.self_attn.g_b_proj.weight", "blk.{L}.ssm_g_b.weight"},
    {kDeltaGateDown, "model.layers.{L}.self_attn.g_a_proj.weight", "blk.{L}.ssm_g_a.weight"},
    {kDeltaStrength, "model.layers.{L}.self_attn.b_proj.weight", ""},
    {kDeltaDecay, "model.layers.{L}.self_attn.f_b_proj.weight", "blk.{L}.ssm_f_b.weight"},
    {kDeltaDecayDown, "model.layers.{L}.self_attn.f_a_proj.weight", "blk.{L}.ssm_f_a.weight"},
    {kDecayBias, "model.layers.{L}.self_attn.dt_bias", ""},
    {kDecayRate, "model.layers.{L}.self_attn.A_log", ""},
    {{kConvolution, kQueries},
     "model.layers.{L}.self_attn.q_conv1d.weight",
     "blk.{L}.ssm_conv1d_q.weight"},
    {{kConvolution, kKeys},
     "model.layers.{L}.self_attn.k_conv1d.weight",
     "blk.{L}.ssm_conv1d_k.weight"},
    {{kConvolution, kValues},
     "model.layers.{L}.self_attn.v_conv1d.weight",
     "blk.{L}.ssm_conv1d_v.weight"},
    {kDeltaNorm, "model.layers.{L}.self_attn.o_norm.weight", ""},
    {kAttentionGate, "model.layers.{L}.self_attn.g_proj.weight", "blk.{L}.attn_gate.weight"},

    {{kLaneMixer, kMixer}, "model.layers.{L}.hc_attn_fn", "blk.{L}.hc_attn_fn.weight"},
    {{kLaneBiases, kMixer}, "model.layers.{L}.hc_attn_base", "blk.{L}.hc_attn_base.weight"},
    {{kLaneScales, kMixer}, "model.layers.{L}.hc_attn_scale", "blk.{L}.hc_attn_scale.weight"},
    {{kLaneMixer, kFeedForward}, "model.layers.{L}.hc_ffn_fn", "blk.{L}.hc_ffn_fn.weight"},
    {{kLaneBiases, kFeedForward}, "model.layers.{L}.hc_ffn_base", "blk.{L}.hc_ffn_base.weight"},
    {{kLaneScales, kFeedForward}, "model.layers.{L}.hc_ffn_scale", "blk.{L}.hc_ffn_scale.weight"},
    {{kLaneMixer, kEnd}, "model.hc_head_fn", "output_hc_fn.weight"},
    {{kLaneBiases, kEnd}, "model.hc_head_base", "output_hc_base.weight"},
    {{kLaneScales, kEnd}, "model.hc_head_scale", "output_hc_scale.weight"},

    {kMemoryTable, "", "per_layer_token_embd.weight"},

    {kFeedForwardNorm, "model.layers.{L}.post_attention_layernorm.weight",
     "blk.{L}.ffn_norm.weight"},
    {kDenseGate, "model.layers.{L}.mlp.gate_proj.weight", "blk.{L}.ffn_gate.weight"},
    {kDenseUp, "model.layers.{L}.mlp.up_proj.weight", "blk.{L}.ffn_up.weight"},
    {kDenseDown, "model.layers.{L}.mlp.down_proj.weight", "blk.{L}.ffn_down.weight"},

    {kRouter, "model.layers.{L}.mlp.gate.weight", "blk.{L}.ffn_gate_inp.weight"},
    {kSelectionBias, "model.layers.{L}.mlp.gate.e_score_correction_bias",
     "blk.{L}.exp_probs_b.bias"},
    {kSharedGate, "model.layers.{L}.mlp.shared_experts.gate_proj.weight",
     "blk.{L}.ffn_gate_shexp.weight"},
    {kSharedUp, "model.layers.{L}.mlp.shared_experts.up_proj.weight",
     "blk.{L}.ffn_up_shexp.weight"},
    {kSharedDown, "model.layers.{L}.mlp.shared_experts.down_proj.weight",
     "blk.{L}.ffn_down_shexp.weight"},
    {kSharedGate, "model.layers.{L}.mlp.shared_expert.gate_proj.weight", ""},
    {kSharedUp, "model.layers.{L}.mlp.shared_expert.up_proj.weight", ""},
    {kSharedDown, "model.layers.{L}.mlp.shared_expert.down_proj.weight", ""},
    {kSharedWeight, "model.layers.{L}.mlp.shared_expert_gate.weight",
     "blk.{L}.ffn_gate_inp_shexp.weight"},
    {kExpertGate, "model.layers.{L}.mlp.experts.{E}.gate_proj.weight", ""},
    {kExpertUp, "model.layers.{L}.mlp.experts.{E}.up_proj.weight", ""},
    {kExpertDown, "model.layers.{L}.mlp.experts.{E}.down_proj.weight", ""},
    {kStackedGate, "", "blk.{L}.ffn_gate_exps.weight"},
    {kStackedUp, "", "blk.{L}.ffn_up_exps.weight"},
    {kStackedDown, "model.layers.{L}.mlp.experts.down_proj", "blk.{L}.ffn_down_exps.weight"},
    {kStackedGateUp, "model.layers.{L}.mlp.experts.gate_up_proj",
     "blk.{L}.ffn_gate_up_exps.weight"},

    // Ollama's spellings.
    {kOutput, "", "blk.{L}.attn_out.weight"},
    {kOutputBias, "", "blk.{L}.attn_out.bias"},
    {kSinks, "", "blk.{L}.attn_sinks"},
    {kDecayBias, "", "blk.{L}.ssm_dt"},
    {kSelectionBias, "", "blk.{L}.exp_probs_b"},
};

}  // namespace

std::span<const TensorName> common_tensor_names() { return kCommonNames; }

}  // namespace larder::families
