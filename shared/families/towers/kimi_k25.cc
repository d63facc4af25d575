// The vision tower of Kimi K2.5 and K2.6: MoonViT, on the image at its own size.
#include <cmath>

#include "shared/families/tower_layout.h"
#include "shared/families/towers/moon_vit.h"

namespace larder::families::towers::kimi_k25 {
namespace {

// Each has transformers' spelling, and then Moonshot's.
constexpr Key kLayers{"num_hidden_layers", "block_count", 256, "vt_num_hidden_layers"};
constexpr Key kWidth{"hidden_size", "embedding_length", 16384, "vt_hidden_size"};
constexpr Key kHeads{"num_attention_heads", "attention.head_count", 256, "vt_num_attention_heads"};
constexpr Key kNetworkWidth{"intermediate_size", "feed_forward_length", 65536,
                            "vt_intermediate_size"};
constexpr Key kAttentionWidth{"qkv_hidden_size", "", 16384};
constexpr Key kHeadWidth{"", "attention.head_dim", 1024};
constexpr Key kTableRows{"pos_emb_height", "", 256, "init_pos_emb_height"};
constexpr Key kTableColumns{"pos_emb_width", "", 256, "init_pos_emb_width"};
constexpr float kEpsilon = 1e-5F;

struct Sizing {
  double patch;  // its side, in pixels
  double most_patches, most_along_side;
  PaddedGrid grid;
};

media::Layout lay_out(const Sizing& sizing, media::Size image) {
  const double width = image.width, height = image.height;
  const double longest = sizing.most_along_side * sizing.patch;
  const auto patches = [&](double side) { return std::max(1.0, std::floor(side / sizing.patch)); };
  const double scale =
      std::min({1.0, std::sqrt(sizing.most_patches / (patches(height) * patches(width))),
                longest / height, longest / width});
  const auto scaled = [&](double side) -> std::uint32_t {
    return std::clamp(side * scale, 1.0, longest);
  };
  return sizing.grid.lay_out({scaled(width), scaled(height)});
}

Sizing read_sizing(const TowerReader& reader, std::uint32_t patch, std::uint32_t merge,
                   std::uint32_t usual_patches) {
  const checkpoint::Keys& keys = reader.processor();
  std::optional<std::uint32_t> patches = keys.count("max_patches", 1), along_side;
  if (const auto size = keys.object("size")) along_side = size->count("max_height", 1);
  if (const auto own = keys.object("media_proc_cfg")) {
    if (own->has("fixed_output_tokens"))
      own->refuse("fixed_output_tokens", "that is not supported");
    patches = own->count("in_patch_limit", 1);
    along_side = own->count("patch_limit_on_one_side", 1);
  }
  const std::uint32_t area = patch * patch;
  if (reader.is_gguf()) {
    patches = keys.count("image_max_pixels", area).value_or(usual_patches * area) / area;
    along_side = keys.count("patch_limit_on_one_side", 1);
  }
  reader.in_gguf("vision.image_min_pixels", area);
  reader.in_gguf("vision.image_max_pixels", patches.value_or(usual_patches) * area);
  if (along_side) reader.in_gguf("vision.patch_limit_on_one_side", *along_side);
  return {1.0 * patch,
          1.0 * patches.value_or(usual_patches),
          1.0 * along_side.value_or(512),
          {patch * merge, reader.most_tokens(), reader.filter(media::Filter::kBicubic)}};
}

std::uint32_t read_merge(const TowerReader& reader) {
  if (reader.is_gguf()) return reader.count({"", "projector.scale_factor", 16}, 2);
  const std::vector<std::uint32_t> sides = reader.vision().indices("merge_kernel_size");
  if (sides.empty()) return 2;
  if (sides.front() != sides.back() || sides.front() == 0 || sides.front() > 16)
    reader.vision().refuse("merge_kernel_size", "must be a square with a side from 1 to 16");
  return sides.front();
}

// Pairs turn with the column and the row in turn. A GGUF has the column's first.
Rope read_rope(const TowerReader& reader, std::uint32_t head_width) {
  const Rope by_axis = axial_rope(head_width, reader.rope_theta(10000));
  Rope rope = by_axis;
  rope.pairing = RopePairing::kAdjacent;
  for (std::size_t i = 0; i < rope.axes.size(); ++i) {
    const bool is_column = reader.is_gguf() ? i < head_width / 4 : i % 2 == 0;
    rope.axes[i] = is_column ? 2 : 1;
    if (!reader.is_gguf()) rope.frequencies[i] = by_axis.frequencies[i / 2];
  }
  return rope;
}

// Reorders the pairs of the queries' and keys' heads to match.
void note_pairs(const TowerReader& reader, const TensorName& fused, const BlockShape& shape) {
  const std::uint32_t head = shape.head_width, each = shape.heads * head;
  Order order(std::size_t{3} * each);
  for (std::uint32_t i = 0; i < order.size(); ++i) {
    const std::uint32_t pair = i % head / 2, from = pair % (head / 4) * 2 + pair / (head / 4);
    order[i] = i < 2 * each ? i / head * head + 2 * from + i % 2 : i;
  }
  reader.in_gguf(fused)->rows = order;
  if (reader.has(fused, ".bias")) reader.in_gguf(fused, ".bias")->columns = order;
}

Senses describe(TowerReader& reader) {
  const MoonVit vit = add_moon_vit(reader, {.projector = "patchmerger",
                                            .width = 1152,
                                            .heads = 16,
                                            .network_width = 4304,
                                            .most_patches = 16384,
                                            .epsilon = kEpsilon,
                                            .positions = AddPositions::Kind::kBicubic});
  reader.add(reader.norm({"mm_projector.pre_norm|model.mm_projector.pre_norm", "mm.input_norm"},
                         vit.width, vit.projector_epsilon));
  add_merger(reader, vit);
  return {
      .sight = media::Sight{{"<|media_pad|>",
                             "<|media_begin|>image<|media_content|><|media_pad|><|media_end|>\n"},
                            vit.lay_out},
      .vision = reader.finish()};
}

}  // namespace

MoonVit add_moon_vit(TowerReader& reader, const Generation& generation) {
  const checkpoint::Keys& keys = reader.vision();
  reader.require_text("mm_projector_type", generation.projector);
  reader.require_text("merge_type", "sd2_tpool");
  reader.require_text("pos_emb_type", "divided_fixed");
  reader.require_text("projector_hidden_act", "gelu");
  BlockShape shape{reader.count(kWidth, generation.width), reader.count(kHeads, generation.heads),
                   reader.count(kNetworkWidth, generation.network_width), generation.epsilon,
                   reader.activation("hidden_act", "gelu_pytorch_tanh")};
  if (generation.attention_width)
    shape.head_width = reader.count(kAttentionWidth, *generation.attention_width) / shape.heads;
  shape.head_width = reader.count(kHeadWidth, shape.head_width);
  const std::uint32_t side = reader.count(tower_key::kPatchSide, 14), merge = read_merge(reader);
  reader.in_gguf("vision.projector.scale_factor", merge);
  constexpr TensorName kTable{"patch_embed.pos_emb", "v.position_embd"};
  const std::uint32_t table_side = reader.extent(kTableRows, 64, kTable, 0);
  if (reader.extent(kTableColumns, 64, kTable, 1) != table_side)
    keys.refuse(kTableColumns.json_alias, "the table of positions must be square");
  reader.tower.patching = reader.patching(side, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5});
  reader.tower.ropes = {{read_rope(reader, shape.head_width)}};
  reader.add(reader.projection({"patch_embed.proj|encoder.patch_embed.proj", "v.patch_embd"},
                               {shape.width, 3, side, side}));
  reader.add(AddPositions{generation.positions,
                          reader.table(kTable, {table_side, table_side, shape.width})});
  const BlockNames names{.attention_norm = {".norm0", ".ln1"},
                         .network_norm = {".norm1", ".ln2"},
                         .fused = {".wqkv", ".attn_qkv"},
                         .output = {".wo", ".attn_out"},
                         .gate = {".mlp.fc0", ".ffn_up"},
                         .down = {".mlp.fc1", ".ffn_down"}};
  for (; reader.layer < reader.count(kLayers, 27); ++reader.layer) {
    reader.add(reader.block(names, shape));
    if (reader.notes != nullptr) note_pairs(reader, names.fused, shape);
  }
  reader.add(reader.norm({"encoder.final_layernorm", "v.post_ln"}, shape.width, shape.epsilon));
  const double epsilon = reader.config()
                             .number("projection_layer_norm_eps", 0, 1)
                             .value_or(keys.number("projector_ln_eps", 0, 1).value_or(kEpsilon));
  if (static_cast<float>(epsilon) != kEpsilon)
    reader.in_gguf("vision.projector_ln_eps", static_cast<float>(epsilon));
  const Sizing sizing = read_sizing(reader, side, merge, generation.most_patches);
  reader.tower.most_tokens = reader.most_tokens();
  return {shape.width, merge, static_cast<float>(epsilon),
          [sizing](media::Size image) { return lay_out(sizing, image); }};
}

void add_merger(TowerReader& reader, const MoonVit& vit) {
  reader.add(Merge{vit.merge});
  const std::uint32_t merged = vit.merge * vit.merge * vit.width;
  reader.add(TowerNetwork{
      .gate = reader.projection({"mm_projector.proj.0", "mm.1"}, {merged, merged}),
      .down = reader.projection({"mm_projector.proj.2", "mm.2"}, {reader.hidden(), merged}),
      .gating = kernels::Gating::kGeluErf});
}

TowerKind kind() {
  return {.families = "kimi_k25",
          .gguf_projector = "kimik25",
          .names = {"vision_tower.|model.vision_tower.", "encoder.blocks."},
          .describe = describe};
}

}  // namespace larder::families::towers::kimi_k25
