#include "shared/families/compressed_attention.h"

#include <fmt/format.h>

#include <algorithm>

#include "shared/families/rope.h"

namespace larder::families {
namespace {

using enum Role;

using enum Site;

constexpr Key kGroups{"o_groups", "attention.output_group_count", 1024};
constexpr Key kGroupWidth{"o_lora_rank", "attention.output_lora_rank", 1 << 16};
constexpr Key kRingWindow{key::kWindow.json, key::kWindow.gguf, 4096};

constexpr TensorName kPooledNames[] = {
    {kEmbedding, "model.embed.weight", ""},
    {kHead, "head.weight", ""},
    {kAttentionNorm, "model.layers.{L}.attn_norm.weight", ""},
    {kFeedForwardNorm, "model.layers.{L}.ffn_norm.weight", ""},
    {kQueryDown, "model.layers.{L}.attn.wq_a.weight", ""},
    {kQueryLatentNorm, "model.layers.{L}.attn.q_norm.weight", ""},
    {kQueryUp, "model.layers.{L}.attn.wq_b.weight", ""},
    {kKey, "model.layers.{L}.attn.wkv.weight", "blk.{L}.attn_kv.weight"},
    {kKeyNorm, "model.layers.{L}.attn.kv_norm.weight", "blk.{L}.attn_kv_a_norm.weight"},
    {kSinks, "model.layers.{L}.attn.attn_sink", ""},
    {kOutputGroups, "model.layers.{L}.attn.wo_a.weight", "blk.{L}.attn_output_a.weight"},
    {kOutput, "model.layers.{L}.attn.wo_b.weight", "blk.{L}.attn_output_b.weight"},
    {{kPoolValues, kEntries},
     "model.layers.{L}.attn.compressor.wkv.weight",
     "blk.{L}.attn_compressor_kv.weight"},
    {{kPoolGates, kEntries},
     "model.layers.{L}.attn.compressor.wgate.weight",
     "blk.{L}.attn_compressor_gate.weight"},
    {{kPoolGateBiases, kEntries},
     "model.layers.{L}.attn.compressor.ape",
     "blk.{L}.attn_compressor_ape.weight"},
    {{kPoolNorm, kEntries},
     "model.layers.{L}.attn.compressor.norm.weight",
     "blk.{L}.attn_compressor_norm.weight"},
    {{kPoolValues, kIndex},
     "model.layers.{L}.attn.indexer.compressor.wkv.weight",
     "blk.{L}.indexer_compressor_kv.weight"},
    {{kPoolGates, kIndex},
     "model.layers.{L}.attn.indexer.compressor.wgate.weight",
     "blk.{L}.indexer_compressor_gate.weight"},
    {{kPoolGateBiases, kIndex},
     "model.layers.{L}.attn.indexer.compressor.ape",
     "blk.{L}.indexer_compressor_ape.weight"},
    {{kPoolNorm, kIndex},
     "model.layers.{L}.attn.indexer.compressor.norm.weight",
     "blk.{L}.indexer_compressor_norm.weight"},
    {kIndexQuery, "model.layers.{L}.attn.indexer.wq_b.weight", ""},
    {kIndexWeights, "model.layers.{L}.attn.indexer.weights_proj.weight", ""},
    {kRouter, "model.layers.{L}.ffn.gate.weight", ""},
    {kSelectionBias, "model.layers.{L}.ffn.gate.bias", ""},
    {kVisionSelectionBias, "model.layers.{L}.ffn.gate.bias_vl", "blk.{L}.exp_probs_b_vl.bias"},
    {kPicksByToken, "model.layers.{L}.ffn.gate.tid2eid", "blk.{L}.ffn_gate_tid2eid.weight"},
    {kSharedGate, "model.layers.{L}.ffn.shared_experts.w1.weight", ""},
    {kSharedUp, "model.layers.{L}.ffn.shared_experts.w3.weight", ""},
    {kSharedDown, "model.layers.{L}.ffn.shared_experts.w2.weight", ""},
    {kExpertGate, "model.layers.{L}.ffn.experts.{E}.w1.weight", ""},
    {kExpertUp, "model.layers.{L}.ffn.experts.{E}.w3.weight", ""},
    {kExpertDown, "model.layers.{L}.ffn.experts.{E}.w2.weight", ""},
};

Rope tail_rope(Decoder& decoder, std::uint32_t head_width, bool has_entries) {
  const Config& config = decoder.config;
  const std::optional<double> share = config.keys().number("partial_rotary_factor", 0, 1);
  const std::uint32_t width =
      share ? head_width * *share : config.count(key::kRotatedWidth, head_width / 8);
  if (width == 0 || width % 2 != 0 || width > head_width)
    config.refuse(key::kRotatedWidth, "RoPE needs an even width, within a head");
  const RopePair pair = read_rope_pair(config, width, decoder.context());
  Rope rope = decoder.rope(pair.pooled);
  if (!has_entries) rope = make_rope(pair.plain);
  rope.pairing = RopePairing::kAdjacent;
  rope.at_end = true;
  return rope;
}

void take_output(Decoder& decoder, CompressedAttention& a) {
  const std::uint32_t groups = decoder.config.count(kGroups, 8);
  if (a.heads % groups != 0)
    decoder.config.refuse(kGroups, fmt::format("must divide the {} heads", a.heads));
  a.group_width = decoder.config.count(kGroupWidth, 1024);
  const StoredMatrix all =
      decoder.take(kOutputGroups, {groups * a.group_width, a.heads / groups * a.width});
  for (std::uint32_t group = 0; group < groups; ++group)
    a.groups.push_back(
        decoder.linear(kOutputGroups, all.slice_rows(group * a.group_width, a.group_width)));
  a.output = decoder.linear(kOutput, decoder.hidden(), groups * a.group_width);
}

}  // namespace

std::span<const TensorName> pooled_tensor_names() { return kPooledNames; }

std::vector<std::uint32_t> listed_ratios(const Decoder& decoder) {
  const Config& config = decoder.config;
  std::vector<std::uint32_t> ratios = config.keys().indices(config.spell(key::kRatios));
  if (ratios.size() < decoder.layer_count() || std::ranges::max(ratios) > key::kRatios.most) {
    config.refuse(key::kRatios, fmt::format("must list {} layers, each at most {}",
                                            decoder.layer_count(), key::kRatios.most));
  }
  return ratios;
}

CompressedAttention window_attention(Decoder& decoder, bool has_entries) {
  const Config& config = decoder.config;
  if (config.count(key::kKvHeads, 1) != 1) config.refuse(key::kKvHeads, "this family has one");
  CompressedAttention a{.heads = config.count(key::kHeads, decoder.defaults.heads),
                        .width = config.count(key::kKeyWidth, 512),
                        .query_latent_width = config.count(key::kQueryLatent, 1024)};
  a.query_down = decoder.linear(kQueryDown, a.query_latent_width, decoder.hidden());
  a.query_norm = decoder.norm(kQueryLatentNorm, a.query_latent_width);
  a.query = decoder.linear(kQueryUp, a.heads * a.width, a.query_latent_width);
  a.key = decoder.linear(kKey, a.width, decoder.hidden());
  a.key_norm = decoder.norm(kKeyNorm, a.width);
  a.rope = tail_rope(decoder, a.width, has_entries);
  a.scale = inverse_root(a.width);
  a.sinks = decoder.numbers(kSinks, {a.heads});
  a.window = decoder.add(Slot{
      .kind = Slot::Kind::kRing, .value_width = a.width, .window = config.count(kRingWindow, 128)});
  take_output(decoder, a);
  return a;
}

Compressor plain_compressor(Decoder& decoder, Site site, std::uint32_t width, bool overlaps) {
  Compressor compressor{
      .width = width, .overlaps = overlaps, .norm = decoder.norm({kPoolNorm, site}, width)};
  compressor.values =
      decoder.linear({kPoolValues, site}, compressor.projected_width(), decoder.hidden());
  return compressor;
}

Network limited_network(Decoder& decoder, bool has_bias, const MixtureKeys& keys) {
  Network network = grouped_network(decoder, {.top_k = 6,
                                              .scale = 1.5F,
                                              .scoring = Scoring::kSqrtSoftplus,
                                              .has_bias = has_bias,
                                              .keys = keys});
  network.description.gating = limited_gating(decoder);
  decoder.weights.pass_over(decoder.id(kVisionSelectionBias));
  return network;
}

}  // namespace larder::families
