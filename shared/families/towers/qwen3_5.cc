// The vision tower of Qwen3.5 and the families after it. It sees an image whole, at nearly its own
// size.
#include <cmath>

#include "shared/base/error.h"
#include "shared/families/tower_layout.h"
#include "shared/families/tower_reader.h"

namespace larder::families::towers::qwen3_5 {
namespace {

constexpr Key kPositions{"num_position_embeddings", "", 1 << 16};
constexpr Key kTableSide{"", "image_size", 1 << 16};  // in pixels
constexpr Key kImageToken{"image_token_id", "ple.image_token_id"};
constexpr double kMostAspect = 200;
constexpr float kEpsilon = 1e-6F;

struct Sizing {
  std::uint32_t cell;  // a merged patch's side, in pixels
  double least_pixels, most_pixels;
  double most_tokens;
  media::Filter filter;
};

media::Layout lay_out(const Sizing& sizing, media::Size image) {
  const double width = image.width, height = image.height, cell = sizing.cell;
  if (std::max(width, height) / std::min(width, height) > kMostAspect)
    base::fail("one side is more than {} times the other, which this model refuses", kMostAspect);
  // As in Python, a half goes to the even number.
  double columns = std::nearbyint(width / cell), rows = std::nearbyint(height / cell);
  if (const double pixels = columns * rows * cell * cell; pixels > sizing.most_pixels) {
    const double divisor = std::sqrt(height * width / sizing.most_pixels);
    columns = std::max(1.0, std::floor(width / divisor / cell));
    rows = std::max(1.0, std::floor(height / divisor / cell));
  } else if (pixels < sizing.least_pixels) {
    const double factor = std::sqrt(sizing.least_pixels / (height * width));
    columns = std::ceil(width * factor / cell);
    rows = std::ceil(height * factor / cell);
  }
  // Rounding up to the least size, and a side of one cell, can each pass the most.
  double& longer = columns > rows ? columns : rows;
  longer = std::min(longer, std::floor(sizing.most_tokens / std::min(columns, rows)));
  const media::Size grid{static_cast<std::uint32_t>(columns), static_cast<std::uint32_t>(rows)};
  return single_view({grid.width * sizing.cell, grid.height * sizing.cell}, grid, sizing.filter);
}

// The defaults are the releases', since most mmproj files have none of these.
Sizing read_sizing(const TowerReader& reader, std::uint32_t cell) {
  const checkpoint::Keys& keys = reader.processor();
  const auto pixels = [&](std::string_view older, std::string_view edge, double usual) {
    const std::string in_gguf = fmt::format("image_{}", older);
    std::optional<std::uint32_t> count = keys.count(reader.is_gguf() ? in_gguf : older, 1);
    if (const auto size = keys.object("size"); size && !count) count = size->count(edge, 1);
    if (count) reader.in_gguf("vision." + in_gguf, *count);
    return std::min(count ? *count : usual, 1.0 * reader.most_tokens() * cell * cell);
  };
  return {cell, pixels("min_pixels", "shortest_edge", 1 << 16),
          pixels("max_pixels", "longest_edge", 1 << 24), 1.0 * reader.most_tokens(),
          reader.filter(media::Filter::kBicubic)};
}

Senses describe(TowerReader& reader) {
  if (!reader.vision().indices("deepstack_visual_indexes").empty())
    reader.vision().refuse("deepstack_visual_indexes", "DeepStack is not supported");
  if (std::ranges::count(reader.vision().words("is_deepstack_layers"), "true") > 0)
    reader.vision().refuse("is_deepstack_layers", "DeepStack is not supported");
  const BlockShape shape{reader.count(tower_key::kWidth, 1152), reader.count(tower_key::kHeads, 16),
                         reader.count(tower_key::kNetworkWidth, 4304), kEpsilon,
                         reader.activation("hidden_act", "gelu_pytorch_tanh")};
  const std::uint32_t side = reader.count(tower_key::kPatchSide, 16);
  const std::uint32_t merge = reader.count(tower_key::kMergeSide, 2);
  const std::uint32_t table_side = reader.count(kTableSide, 0) / side;
  const std::uint32_t positions =
      reader.count(kPositions, reader.is_gguf() ? table_side * table_side : 2304);
  reader.in_gguf("vision.image_size", static_cast<std::uint32_t>(std::sqrt(positions)) * side);
  reader.tower.patching = reader.patching(side, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5});
  reader.tower.ropes = {{axial_rope(shape.head_width, reader.rope_theta(10000))}};
  reader.add(reader.frame_patches({"patch_embed.proj", "v.patch_embd"}, shape.width));
  reader.add(
      AddPositions{AddPositions::Kind::kBilinear,
                   reader.table({"pos_embed", "v.position_embd"}, {positions, shape.width})});
  const BlockNames names{.gate = {".mlp.linear_fc1", ".ffn_up"},
                         .down = {".mlp.linear_fc2", ".ffn_down"}};
  for (; reader.layer < reader.count(tower_key::kLayers, 27); ++reader.layer)
    reader.add(reader.block(names, shape));
  const std::uint32_t merged = merge * merge * shape.width;
  reader.add(reader.norm({"merger.norm", "v.post_ln"}, shape.width, kEpsilon));
  reader.add(Merge{merge});
  reader.add(TowerNetwork{
      .gate = reader.projection({"merger.linear_fc1", "mm.0"}, {merged, merged}),
      .down = reader.projection({"merger.linear_fc2", "mm.2"}, {reader.hidden(), merged}),
      .gating = kernels::Gating::kGeluErf});

  const Sizing sizing = read_sizing(reader, side * merge);
  const double cells = sizing.most_pixels / sizing.cell / sizing.cell;
  const double least = std::sqrt(sizing.least_pixels) / sizing.cell,
               aspect = std::sqrt(kMostAspect);
  reader.tower.most_tokens = std::min(
      sizing.most_tokens, std::ceil(std::max({cells, std::sqrt(cells) * aspect,
                                              (least * aspect + 1) * (least / aspect + 1)})));
  reader.tower.token = reader.token(kImageToken, 248056);
  return {.sight = media::Sight{{"<|image_pad|>", "<|vision_start|><|image_pad|><|vision_end|>"},
                                [sizing](media::Size image) { return lay_out(sizing, image); }},
          .vision = reader.finish()};
}

}  // namespace

TowerKind kind() {
  return {.families = "qwen3_5|qwen3_5_moe|qwen4_exp|qwen4|qwen4_moe",
          .gguf_projector = "qwen3vl_merger",
          .names = {"model.visual.|visual.", "blocks."},
          .describe = describe};
}

}  // namespace larder::families::towers::qwen3_5
