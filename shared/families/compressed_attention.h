// What DeepSeek V4 and V4.1 have in common.
#pragma once

#include <vector>

#include "shared/families/blocks.h"

namespace larder::families {

inline constexpr TensorName kCompressorKv{".attn.compressor.wkv.weight",
                                          ".attn_compressor_kv.weight"};
inline constexpr TensorName kCompressorGate{".attn.compressor.wgate.weight",
                                            ".attn_compressor_gate.weight"};
inline constexpr TensorName kCompressorNorm{".attn.compressor.norm.weight",
                                            ".attn_compressor_norm.weight"};

inline constexpr Respelling kDeepSeekV4Respellings[] = {
    {kEmbedding, "model.embed.weight"},
    {kHead, "head.weight"},
    {kAttentionNorm, ".attn_norm.weight"},
    {kFeedForwardNorm, ".ffn_norm.weight"},
    {kQueryDown, ".attn.wq_a.weight"},
    {kQueryLatentNorm, ".attn.q_norm.weight"},
    {kQueryUp, ".attn.wq_b.weight"},
    {kKey, ".attn.wkv.weight", ".attn_kv.weight"},
    {kKeyNorm, ".attn.kv_norm.weight", ".attn_kv_a_norm.weight"},
    {kSinks, ".attn.attn_sink"},
    {kOutput, ".attn.wo_b.weight", ".attn_output_b.weight"},
    {kIndexKey, ".attn.indexer.compressor.wkv.weight", ".indexer_compressor_kv.weight"},
    {kIndexKeyNorm, ".attn.indexer.compressor.norm.weight", ".indexer_compressor_norm.weight"},
    {kIndexQuery, ".attn.indexer.wq_b.weight"},
    {kIndexWeights, ".attn.indexer.weights_proj.weight"},
    {kRouter, ".ffn.gate.weight"},
    {kSelectionBias, ".ffn.gate.bias"},
    {kSharedGate, ".ffn.shared_experts.w1.weight"},
    {kSharedUp, ".ffn.shared_experts.w3.weight"},
    {kSharedDown, ".ffn.shared_experts.w2.weight"},
    {kExpertGate, ".ffn.experts.{E}.w1.weight"},
    {kExpertUp, ".ffn.experts.{E}.w3.weight"},
    {kExpertDown, ".ffn.experts.{E}.w2.weight"},
};

// Each layer's compression ratio, in tokens per key. Zero where it has only a sliding window.
std::vector<std::uint32_t> listed_ratios(const Decoder& decoder);

// The sliding-window part. The caller adds any compressor and indexer.
CompressedAttention window_attention(Decoder& decoder, bool is_compressed);

// Projects the layer's input to `width` channels. The caller adds the pooling and a slot.
Compressor plain_compressor(Decoder& decoder, const TensorName& values, const TensorName& norm,
                            std::uint32_t width, bool overlaps = false);

// An MoE with sqrt(softplus) scores and clamped SwiGLU. `has_bias` is for the selection bias.
Network clamped_network(Decoder& decoder, bool has_bias, const MoeKeys& keys = {});

}  // namespace larder::families
