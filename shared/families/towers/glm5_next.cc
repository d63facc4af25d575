// The vision tower of GLM-5.3-Flash. It pads an image to whole tokens, and has only RoPE for its
// positions.
#include <cmath>

#include "shared/families/tower_layout.h"
#include "shared/families/tower_reader.h"

namespace larder::families::towers::glm5_next {
namespace {

constexpr Key kMergerWidth{"projection_intermediate_size", "", 1 << 16};

struct Sizing {
  double cell;                 // a merged patch's side, in pixels
  double least, budget, most;  // in tokens: the processor's two, and the server's
  media::Filter filter;
};

struct Grid {
  double tokens() const { return columns * rows; }

  double columns, rows;
};

Grid grid_within(double budget, const Sizing& sizing, double width, double height) {
  const double cell = sizing.cell;
  const auto covering = [cell](double x, double y) {
    return Grid{std::ceil(std::max(x, 1.0) / cell), std::ceil(y / cell)};
  };
  Grid grid = covering(width, height);
  if (grid.tokens() < sizing.least) {
    const double scale = std::sqrt(sizing.least * cell * cell / (height * width));
    grid = covering(std::ceil(width * scale), std::ceil(height * scale));
  }
  if (grid.tokens() <= budget) return grid;
  grid = {1, 1};
  for (double low = 1, high = height; low <= high;) {
    const double middle = std::floor((low + high) / 2);
    if (const Grid tried = covering(std::floor(width * middle / height), middle);
        tried.tokens() <= budget) {
      grid = tried;
      low = middle + 1;
    } else {
      high = middle - 1;
    }
  }
  return grid;
}

media::Layout lay_out(const Sizing& sizing, media::Size image) {
  const double width = image.width, height = image.height, cell = sizing.cell;
  Grid grid = grid_within(sizing.budget, sizing, width, height);
  if (grid.tokens() > sizing.most) grid = grid_within(sizing.most, sizing, width, height);
  double scale = std::min(grid.rows * cell / height, grid.columns * cell / width);
  if (height * width >= sizing.least * cell * cell) scale = std::min(scale, 1.0);
  const auto pixels = [&](double side, double cells) -> std::uint32_t {
    return std::clamp(std::floor(side * scale), 1.0, cells * cell);
  };
  return single_view(
      {pixels(width, grid.columns), pixels(height, grid.rows)},
      {static_cast<std::uint32_t>(grid.columns), static_cast<std::uint32_t>(grid.rows)},
      sizing.filter);
}

Sizing read_sizing(const TowerReader& reader, std::uint32_t cell) {
  const checkpoint::Keys& keys = reader.processor();
  if (keys.count("patch_expand_factor").value_or(1) != 1)
    keys.refuse("patch_expand_factor", "only 1 is supported");
  // A GGUF has these in pixels.
  const auto tokens = [&](std::string_view end, std::uint32_t least, std::uint32_t usual) {
    const std::string in_pixels = fmt::format("image_{}_pixels", end);
    std::uint32_t count = keys.count(fmt::format("{}_image_tokens", end), least).value_or(usual);
    if (const auto pixels = keys.count(in_pixels, least * cell * cell))
      count = *pixels / cell / cell;
    reader.in_gguf("vision." + in_pixels, count * cell * cell);
    return 1.0 * count;
  };
  return {1.0 * cell, tokens("min", 0, 16), tokens("max", 1, 8000), 1.0 * reader.most_tokens(),
          reader.filter(media::Filter::kBicubic)};
}

void add_merger(TowerReader& reader, const BlockShape& shape, std::uint32_t merge) {
  constexpr TensorName kGate{"merger.gate_proj", "mm.gate"};
  const std::uint32_t hidden = reader.hidden(),
                      width = reader.extent(kMergerWidth, 10240, kGate, 0);
  reader.add(Merge{merge, Merge::Kind::kInterleave});
  reader.add(
      reader.projection({"downsample", "mm.patch_merger"}, {hidden, shape.width, merge, merge}));
  reader.add(reader.projection({"merger.proj", "mm.model.fc"}, {hidden, hidden}));
  reader.add(reader.norm({"merger.post_projection_norm", "mm.post_norm"}, hidden, 1e-5F));
  reader.add(kernels::Gating(kernels::Gating::kGeluErf));
  reader.add(
      TowerNetwork{.gate = reader.projection(kGate, {width, hidden}),
                   .up = reader.projection({"merger.up_proj", "mm.up"}, {width, hidden}),
                   .down = reader.projection({"merger.down_proj", "mm.down"}, {hidden, width}),
                   .gating = shape.gating});
}

Senses describe(TowerReader& reader) {
  if (reader.activation("hidden_act", "silu") != kernels::Gating::kSilu)
    reader.vision().refuse("hidden_act", "only silu is supported");
  const char* limit_key = reader.is_gguf() ? "swiglu_clamp" : "swiglu_limit";
  const auto limit = static_cast<float>(reader.vision().number(limit_key, 1e-3, 1e30).value_or(10));
  reader.in_gguf("vision.swiglu_clamp", limit);
  const BlockShape shape{reader.count(tower_key::kWidth, 1024),
                         reader.count(tower_key::kHeads, 16),
                         reader.count(tower_key::kNetworkWidth, 4096),
                         reader.epsilon("rms_norm_eps", 1e-5F),
                         {kernels::Gating::kClampedSilu, limit, limit}};
  const std::uint32_t side = reader.count(tower_key::kPatchSide, 14);
  const std::uint32_t merge = reader.count(tower_key::kMergeSide, 2);
  reader.tower.patching = reader.patching(side, kClipMean, kClipDeviation);
  reader.tower.ropes = {{axial_rope(shape.head_width, reader.rope_theta(10000))}};
  reader.add(reader.frame_patches({"patch_embed.proj", "v.patch_embd"}, shape.width));
  const BlockNames names{.gate = {".mlp.gate_proj", ".ffn_gate"},
                         .up = {".mlp.up_proj", ".ffn_up"},
                         .down = {".mlp.down_proj", ".ffn_down"}};
  for (; reader.layer < reader.count(tower_key::kLayers, 24); ++reader.layer) {
    VisionBlock block = reader.block(names, shape);
    block.query_norm =
        reader.norm({".attn.q_norm", ".attn_q_norm"}, shape.head_width, shape.epsilon);
    block.key_norm = reader.norm({".attn.k_norm", ".attn_k_norm"}, shape.head_width, shape.epsilon);
    reader.add(block);
  }
  reader.add(reader.norm({"post_layernorm", "v.post_ln"}, shape.width, shape.epsilon));
  add_merger(reader, shape, merge);

  const Sizing sizing = read_sizing(reader, side * merge);
  reader.tower.most_tokens = std::min(sizing.budget, sizing.most);
  return {.sight = media::Sight{{"<|image|>", "<|begin_of_image|><|image|><|end_of_image|>"},
                                [sizing](media::Size image) { return lay_out(sizing, image); }},
          .vision = reader.finish()};
}

}  // namespace

TowerKind kind() {
  return {.families = "glm5_next",
          .gguf_projector = "glm5v|glm5next",
          .names = {"model.visual.|visual.", "blocks."},
          .describe = describe};
}

}  // namespace larder::families::towers::glm5_next
