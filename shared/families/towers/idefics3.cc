// The vision tower of Idefics3 and SmolVLM: SigLIP, on square tiles of the image and then on all of
// it, with a pixel shuffle.
#include "shared/base/units.h"
#include "shared/families/tower_reader.h"

namespace larder::families::towers::idefics3 {
namespace {

constexpr Key kTileSide{"image_size", "image_size", 4096};
constexpr std::uint32_t kLongestSide = 4096;
constexpr std::string_view kAround = "<fake_token_around_image>";

struct Tiling {
  std::uint32_t longest, tile;  // sides, in pixels
  std::uint32_t cells;          // along a tile's side
  std::uint32_t most_tokens;
  bool splits;
  media::Filter filter;
};

// The image with its longer side at `longer`, and `shorter(pixels)` for the other.
template <typename Shorter>
media::Size with_longer_side(media::Size image, std::uint32_t longer, Shorter shorter) {
  const double aspect = static_cast<double>(image.width) / image.height;
  return image.width >= image.height
             ? media::Size{longer, shorter(static_cast<std::uint32_t>(longer / aspect))}
             : media::Size{shorter(static_cast<std::uint32_t>(longer * aspect)), longer};
}

media::Layout cut_up(const Tiling& tiling, media::Size image) {
  const std::uint32_t tile = tiling.tile;
  const auto whole_tiles = [tile](std::uint32_t side) -> std::uint32_t {
    return base::round_up(std::max(side, 1U), tile);
  };
  const media::Size fitted = with_longer_side(
      image, tiling.longest, [](std::uint32_t side) { return std::max(side + side % 2, 1U); });
  const media::Size tiled =
      with_longer_side(fitted, whole_tiles(std::max(fitted.width, fitted.height)), whole_tiles);
  media::View view{.resizes = {{fitted, tiling.filter}},
                   .size = {tile, tile},
                   .grid = {tiling.cells, tiling.cells},
                   .tokens = tiling.cells * tiling.cells};
  if (tiling.splits) view.resizes.push_back({tiled, tiling.filter});
  media::Layout layout{.after = std::string(kAround)};
  const bool has_tiles = tiling.splits && tiled != view.size;
  for (view.top = 0; has_tiles && view.top < tiled.height; view.top += tile) {
    for (view.left = 0; view.left < tiled.width; view.left += tile) {
      view.before = fmt::format("{}{}<row_{}_col_{}>", view.left == 0 && view.top > 0 ? "\n" : "",
                                kAround, view.top / tile + 1, view.left / tile + 1);
      layout.views.push_back(view);
    }
  }
  view.left = view.top = 0;
  view.resizes.push_back({view.size, tiling.filter});
  view.before = fmt::format("{}{}<global-img>", has_tiles ? "\n\n" : "", kAround);
  layout.views.push_back(view);
  return layout;
}

media::Layout lay_out(Tiling tiling, media::Size image) {
  for (;; tiling.longest -= tiling.tile) {
    media::Layout layout = cut_up(tiling, image);
    if (layout.views.size() * tiling.cells * tiling.cells <= tiling.most_tokens ||
        tiling.longest <= tiling.tile)
      return layout;
  }
}

Tiling read_tiling(const TowerReader& reader, std::uint32_t tile, std::uint32_t cells) {
  const checkpoint::Keys& keys = reader.processor();
  const auto longest_edge = [&](std::string_view key) {
    const std::optional<checkpoint::Keys> size = keys.object(key);
    return size ? size->count("longest_edge", 1, kLongestSide) : std::nullopt;
  };
  if (longest_edge("max_image_size").value_or(tile) != tile)
    keys.refuse("max_image_size", "must be the tower's image_size");
  const std::uint32_t longest =
      (reader.is_gguf() ? keys.count("preproc_image_size", 1, kLongestSide) : longest_edge("size"))
          .value_or(std::min(4 * tile, kLongestSide));
  const bool splits = keys.flag("do_image_splitting").value_or(true);
  reader.in_gguf("vision.preproc_image_size", longest);
  if (!splits) reader.in_gguf("vision.do_image_splitting", false);
  return {
      longest, tile, cells, reader.most_tokens(), splits, reader.filter(media::Filter::kLanczos)};
}

Senses describe(TowerReader& reader) {
  const float epsilon = reader.epsilon("layer_norm_eps", 1e-6F);
  const BlockShape shape{reader.count(tower_key::kWidth, 1152), reader.count(tower_key::kHeads, 16),
                         reader.count(tower_key::kNetworkWidth, 3072), epsilon,
                         reader.activation("hidden_act", "gelu_pytorch_tanh")};
  const std::uint32_t side = reader.count(tower_key::kPatchSide, 32);
  const std::uint32_t tile = reader.count(kTileSide, 224), patches = tile / side;
  const char* merge_key = reader.is_gguf() ? "vision.projector.scale_factor" : "scale_factor";
  const std::uint32_t merge = reader.config().count(merge_key, 1, 16).value_or(2);
  reader.in_gguf("vision.projector.scale_factor", merge);
  if (tile % (side * merge) != 0)
    reader.config().refuse(merge_key, "a tile does not divide into such squares of patches");
  reader.tower.patching = reader.patching(side, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5});
  reader.add(reader.projection({"embeddings.patch_embedding", "v.patch_embd"},
                               {shape.width, 3, side, side}));
  // Every tile has the table's own size.
  reader.add(AddPositions{AddPositions::Kind::kBilinear,
                          reader.table({"embeddings.position_embedding", "v.position_embd"},
                                       {std::uint64_t{patches} * patches, shape.width})});
  BlockNames names{.attention_norm = {".layer_norm1", ".ln1"},
                   .network_norm = {".layer_norm2", ".ln2"},
                   .query = {".self_attn.q_proj", ".attn_q"},
                   .key = {".self_attn.k_proj", ".attn_k"},
                   .value = {".self_attn.v_proj", ".attn_v"},
                   .output = {".self_attn.out_proj", ".attn_out"}};
  // Early mmproj files have these two names the wrong way round.
  if (reader.is_gguf() && reader.shape_of(names.gate) != Shape{shape.network_width, shape.width})
    std::swap(names.gate, names.down);
  for (; reader.layer < reader.count(tower_key::kLayers, 12); ++reader.layer)
    reader.add(reader.block(names, shape));
  reader.add(reader.norm({"post_layernorm", "v.post_ln"}, shape.width, epsilon));
  reader.add(Merge{merge});
  reader.add(reader.projection({"model.connector.modality_projection.proj", "mm.model.fc"},
                               {reader.hidden(), std::uint64_t{merge} * merge * shape.width}));

  const Tiling tiling = read_tiling(reader, tile, patches / merge);
  reader.tower.most_tokens = tiling.cells * tiling.cells;
  return {.sight = media::Sight{{"<image>", "<image>"},
                                [tiling](media::Size image) { return lay_out(tiling, image); }},
          .vision = reader.finish()};
}

}  // namespace

TowerKind kind() {
  return {.families = "idefics3",
          .gguf_projector = "idefics3",
          .names = {"model.vision_model.", "encoder.layers."},
          .describe = describe};
}

}  // namespace larder::families::towers::idefics3
