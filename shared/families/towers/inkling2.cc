// The vision tower of Inkling 2: a transformer with a class token, on the image at its own size.
#include "shared/families/tower_layout.h"
#include "shared/families/tower_reader.h"

namespace larder::families::towers::inkling2 {
namespace {

constexpr Key kPatchSide{"patch_size", "patch_size", 256, "native_patch_size"};
constexpr Key kMergeSide{"spatial_merge_size", "spatial_merge_size", 16, "adapter_merge_size"};
constexpr Key kTableSide{"posemb_grid_size", "", 256};
constexpr Key kImageSide{"", "image_size", 1 << 16};  // the table's, in pixels
constexpr Key kMergerWidth{"projection_hidden_dim", "", 1 << 16};
constexpr BlockNames kBlock{.attention_norm = {".ln_1", ".ln1"},
                            .network_norm = {".ln_2", ".ln2"},
                            .query = {".self_attn.q_proj", ".attn_q"},
                            .key = {".self_attn.k_proj", ".attn_k"},
                            .value = {".self_attn.v_proj", ".attn_v"},
                            .output = {".self_attn.out_proj", ".attn_out"},
                            .gate = {".mlp.c_fc", ".ffn_up"},
                            .down = {".mlp.c_proj", ".ffn_down"}};

media::Layout lay_out(const PaddedGrid& grid, media::Size image) {
  media::Layout layout = grid.lay_out(image);
  layout.views.front().backdrop =
      media::Backdrop{.side = 8, .top_left = 204, .other = 153, .rounds = true};
  return layout;
}

void add_embeddings(TowerReader& reader, std::uint32_t width) {
  const std::uint32_t side = reader.tower.patching.side;
  const std::uint64_t table_side =
      reader.is_gguf() ? reader.count(kImageSide, 0) / side : reader.count(kTableSide, 32);
  reader.in_gguf("vision.image_size", static_cast<std::uint32_t>(table_side * side));
  reader.add(reader.flat_patches({"embeddings.patch_embedding", "v.patch_embd"}, width));
  reader.add(AddPositions{
      AddPositions::Kind::kBilinearToEdges,
      reader.table({"embeddings.position_embedding", "v.position_embd.weight"},
                   {table_side * table_side, width}, ""),
      {reader.numbers({"embeddings.class_embedding", "v.class_embd"}, width, ""),
       reader.numbers({"embeddings.cls_position_embedding", "v.class_position_embd.weight"}, width,
                      "")}});
}

Senses describe(TowerReader& reader) {
  const std::uint32_t width = reader.count(tower_key::kWidth, 1024);
  const double ratio = reader.vision().number("mlp_ratio", 0.25, 16).value_or(4);
  const BlockShape shape{
      width, reader.count(tower_key::kHeads, 16),
      reader.count(tower_key::kNetworkWidth, static_cast<std::uint32_t>(width * ratio)),
      reader.epsilon("layer_norm_eps", 1e-5F), reader.activation("hidden_act", "gelu")};
  const std::uint32_t side = reader.count(kPatchSide, 20), merge = reader.count(kMergeSide, 2);
  Patching& patching = reader.tower.patching =
      reader.patching(side, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5});
  patching.channels_last = !reader.is_gguf();
  patching.padding = -1;
  Rope rope = axial_rope(shape.head_width, reader.rope_theta(10000));
  rope.pairing = RopePairing::kAdjacent;
  std::ranges::reverse(rope.axes);
  reader.tower.ropes = {{rope}};
  add_embeddings(reader, width);
  reader.add(reader.norm({"ln_pre", "v.pre_ln"}, width, shape.epsilon));
  for (; reader.layer < reader.count(tower_key::kLayers, 23); ++reader.layer) {
    VisionBlock block = reader.block(kBlock, shape);
    block.attention_scales = reader.numbers({".ls_1.gamma", ".ls1.weight"}, width, "");
    block.network_scales = reader.numbers({".ls_2.gamma", ".ls2.weight"}, width, "");
    reader.add(block);
  }
  reader.add(Merge{merge});
  constexpr TensorName kInner{"model.visual.proj_in", "mm.1"};
  const std::uint32_t inner = reader.extent(kMergerWidth, 4096, kInner, 0),
                      merged = merge * merge * width;
  reader.add(TowerNetwork{
      .gate = reader.projection(kInner, {inner, merged}),
      .down = reader.projection({"model.visual.proj_out", "mm.2"}, {reader.hidden(), inner}),
      .gating = shape.gating});

  const PaddedGrid grid{side * merge, reader.most_tokens(), media::Filter::kLanczos};
  reader.tower.most_tokens = grid.most_tokens;
  const std::string marker = reader.processors().text("image_token").value_or("<|unused_200054|>");
  return {.sight = media::Sight{{marker, "<|content_image|>" + marker},
                                [grid](media::Size image) { return lay_out(grid, image); }},
          .vision = reader.finish()};
}

}  // namespace

TowerKind kind() {
  return {.families = "inkling2|inkling2_loop",
          .gguf_projector = "inkling2v",
          .names = {"model.visual.backbone.", "layers."},
          .describe = describe};
}

}  // namespace larder::families::towers::inkling2
