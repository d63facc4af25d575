#include "shared/families/compressed_attention.h"

#include <fmt/format.h>

#include <algorithm>

#include "shared/families/rope.h"

namespace larder::families {
namespace {

constexpr Key kGroups{"o_groups", "attention.output_group_count", 1024};
constexpr Key kGroupWidth{"o_lora_rank", "attention.output_lora_rank", 1 << 16};
constexpr Key kRingWindow{key::kWindow.json, key::kWindow.gguf, 4096};

constexpr TensorName kOutputGroups{".attn.wo_a.weight", ".attn_output_a.weight"};
constexpr TensorName kVisionSelectionBias{".ffn.gate.bias_vl", ".exp_probs_b_vl.bias"};

Rope tail_rope(Decoder& decoder, std::uint32_t head_width, bool is_compressed) {
  const Config& config = decoder.config;
  const std::optional<double> share = config.keys().number("partial_rotary_factor", 0, 1);
  const std::uint32_t width =
      share ? head_width * *share : config.count(key::kRotatedWidth, head_width / 8);
  if (width == 0 || width % 2 != 0 || width > head_width)
    config.refuse(key::kRotatedWidth, "RoPE needs an even width, within a head");
  const RopePair pair = read_rope_pair(config, width, decoder.context());
  Rope rope = decoder.rope(pair.compressed);
  if (!is_compressed) rope = make_rope(pair.plain);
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

std::vector<std::uint32_t> listed_ratios(const Decoder& decoder) {
  const Config& config = decoder.config;
  std::vector<std::uint32_t> ratios = config.keys().indices(config.spell(key::kRatios));
  if (ratios.size() < decoder.layer_count() || std::ranges::max(ratios) > key::kRatios.most) {
    config.refuse(key::kRatios, fmt::format("must list {} layers, each at most {}",
                                            decoder.layer_count(), key::kRatios.most));
  }
  return ratios;
}

CompressedAttention window_attention(Decoder& decoder, bool is_compressed) {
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
  a.rope = tail_rope(decoder, a.width, is_compressed);
  a.scale = inverse_root(a.width);
  a.sinks = decoder.numbers(kSinks, {a.heads});
  a.window = decoder.add(Slot{
      .kind = Slot::Kind::kRing, .value_width = a.width, .window = config.count(kRingWindow, 128)});
  take_output(decoder, a);
  return a;
}

Compressor plain_compressor(Decoder& decoder, const TensorName& values, const TensorName& norm,
                            std::uint32_t width, bool overlaps) {
  Compressor compressor{.width = width, .overlaps = overlaps, .norm = decoder.norm(norm, width)};
  compressor.values = decoder.linear(values, compressor.projected_width(), decoder.hidden());
  return compressor;
}

Network clamped_network(Decoder& decoder, bool has_bias, const MoeKeys& keys) {
  Network network = grouped_network(decoder, {.top_k = 6,
                                              .scale = 1.5F,
                                              .scoring = Scoring::kSqrtSoftplus,
                                              .has_bias = has_bias,
                                              .keys = keys});
  network.description.gating = clamped_gating(decoder);
  decoder.weights.pass_over(decoder.id(kVisionSelectionBias));
  return network;
}

}  // namespace larder::families
