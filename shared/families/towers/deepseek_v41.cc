// DeepSeek V4.1's vision tower. It sees an image whole, centred on grey. Learned rows delimit the
// span and each line in it, and the model's routers have biases of their own for all those rows.
#include <cmath>

#include "shared/base/units.h"
#include "shared/families/blocks.h"
#include "shared/families/tower_reader.h"

namespace larder::families::towers::deepseek_v41 {
namespace {

constexpr Key kMergeSide{"downsample_ratio", "projector.scale_factor", 16};
constexpr Key kMostTokens{"max_image_tokens", "max_image_tokens", 1 << 16};
constexpr Key kLeastPixels{"min_pixels", "image_min_pixels", 1 << 26};
constexpr std::uint32_t kLeastTokens = 4;  // of one cell
constexpr std::uint8_t kGrey = 127;
constexpr float kEpsilon = 1e-6F;
constexpr const char* kMarker = "<｜deepseek_image｜>";

struct Sizing {
  media::Size grid(media::Size canvas) const {
    return {static_cast<std::uint32_t>(base::divide_up(canvas.width, patch * merge)),
            static_cast<std::uint32_t>(base::divide_up(canvas.height, patch * merge))};
  }
  std::uint64_t tokens(media::Size canvas) const {
    return Delimiters::tokens(grid(canvas).width, grid(canvas).height);
  }

  std::uint32_t patch, merge;  // sides, in pixels and in patches
  std::uint32_t most_tokens;
  double least_pixels;
  std::optional<double> most_aspect;  // a wider image is squeezed
};

std::uint32_t at_least_one(double whole) { return std::max(whole, 1.0); }

// In whole patches, which need not make whole cells.
media::Size canvas_for(const Sizing& sizing, double width, double height) {
  if (sizing.most_aspect) width = std::min(width, height * *sizing.most_aspect);
  if (width * height < sizing.least_pixels) {
    const double factor = std::sqrt(sizing.least_pixels / (width * height));
    width = at_least_one(std::floor(width * factor));
    height = at_least_one(std::floor(height * factor));
  }
  const std::uint32_t patch = sizing.patch, cell = patch * sizing.merge, most = sizing.most_tokens;
  const media::Size own{at_least_one(std::ceil(width / patch)) * patch,
                        at_least_one(std::ceil(height / patch)) * patch};
  if (sizing.tokens(own) <= most) return own;
  // The grid of this shape that would have exactly the most tokens.
  const double tallness = height / width;
  const double columns = std::sqrt((most - 2) / tallness + 0.25) - 0.5, rows = columns * tallness;
  if (columns < 1) return {cell, (most - 2) / 2 * cell};
  if (rows < 1) return {(most - 3) * cell, cell};
  const double factor =
      std::min(std::floor(columns) * cell / width, std::floor(rows) * cell / height);
  return {at_least_one(std::floor(width * factor / patch)) * patch,
          at_least_one(std::floor(height * factor / patch)) * patch};
}

// As Pillow's ImageOps.pad does it, where a half goes to the even number.
media::Layout lay_out(const Sizing& sizing, media::Size image) {
  const double width = image.width, height = image.height;
  const media::Size canvas = canvas_for(sizing, width, height);
  media::Size fitted = canvas;
  if (!sizing.most_aspect || width < *sizing.most_aspect * height) {
    const double aspect = static_cast<double>(canvas.width) / canvas.height;
    if (width / height > aspect)
      fitted.height = at_least_one(std::nearbyint(height / width * canvas.width));
    if (width / height < aspect)
      fitted.width = at_least_one(std::nearbyint(width / height * canvas.height));
  }
  const auto margin = [](std::uint32_t spare) -> std::uint32_t {
    return std::nearbyint(spare / 2.0);
  };
  return {{{.resizes = {{fitted, media::Filter::kBicubic, media::Resampler::kPillow}},
            .size = canvas,
            .margins = media::Margins{margin(canvas.width - fitted.width),
                                      margin(canvas.height - fitted.height), kGrey},
            .grid = sizing.grid(canvas),
            .tokens = static_cast<std::uint32_t>(sizing.tokens(canvas))}}};
}

std::vector<std::vector<float>> read_selection_biases(TowerReader& reader) {
  const Config text = reader.text();
  const std::uint32_t experts = text.count(key::kRoutedExperts, GroupedDefaults().experts);
  std::vector<std::vector<float>> biases;
  const std::uint32_t drafts = text.is_gguf() ? text.count(key::kDraftLayers).value_or(0) : 0;
  while (biases.size() + drafts < text.count(key::kLayers, 40)) {
    const std::string name = fmt::format("layers.{}.ffn.gate.bias_vl", biases.size());
    const std::string in_gguf = fmt::format("blk.{}.exp_probs_b_vl.bias", biases.size());
    biases.push_back(reader.read_model_floats({name, in_gguf}, experts));
  }
  return biases;
}

Senses describe(TowerReader& reader) {
  const BlockShape shape{reader.count(tower_key::kWidth, 1024), reader.count(tower_key::kHeads, 16),
                         reader.count(tower_key::kNetworkWidth, 2816), kEpsilon,
                         kernels::Gating::kSilu};
  const Sizing sizing{
      reader.count(tower_key::kPatchSide, 14), reader.count(kMergeSide, 3),
      std::max(std::min(reader.count(kMostTokens, 1024), reader.most_tokens()), kLeastTokens),
      static_cast<double>(reader.count(kLeastPixels, 544 * 544)),
      reader.vision().number("max_wh_ratio", 1, 1e6)};
  const std::uint32_t hidden = reader.hidden();
  Tower& tower = reader.tower;
  tower.patching = {.side = sizing.patch,
                    .mean = {0.5, 0.5, 0.5},
                    .deviation = {0.5, 0.5, 0.5},
                    .pads_at_merge = true};
  reader.in_gguf("use_silu", true);
  reader.in_gguf("vision.image_mean", std::vector(3, 0.5F));
  reader.in_gguf("vision.image_std", std::vector(3, 0.5F));
  if (sizing.most_aspect)
    reader.in_gguf("vision.max_wh_ratio", static_cast<float>(*sizing.most_aspect));
  tower.ropes = {{axial_rope(shape.head_width, reader.rope_theta(10000))}};
  reader.add(reader.flat_patches({"patch_embed.proj", "v.patch_embd"}, shape.width));
  const BlockNames names{.fused = {".attn.wqkv", ".attn_qkv"},
                         .output = {".attn.wo", ".attn_out"},
                         .gate = {".mlp.w1", ".ffn_gate"},
                         .up = {".mlp.w1", ".ffn_up"},
                         .down = {".mlp.w2", ".ffn_down"}};
  for (; reader.layer < reader.count(tower_key::kLayers, 32); ++reader.layer)
    reader.add(reader.block(names, shape));
  reader.add(reader.norm({"vision.norm", "v.post_ln"}, shape.width, kEpsilon));
  reader.add(Merge{sizing.merge, Merge::Kind::kInterleave});
  const std::uint32_t merged = sizing.merge * sizing.merge * shape.width;
  reader.add(TowerNetwork{.gate = reader.projection({"aligner.w1", "mm.1"}, {hidden, merged}),
                          .down = reader.projection({"aligner.w2", "mm.2"}, {hidden, hidden}),
                          .gating = kernels::Gating::kGeluErf});
  tower.delimiters = {reader.numbers({"image_start", "v.token_embd.img_start"}, hidden, ""),
                      reader.numbers({"image_newline", "v.image_newline"}, hidden, ""),
                      reader.numbers({"image_end", "v.token_embd.img_end"}, hidden, "")};
  tower.selection_biases = read_selection_biases(reader);
  tower.most_tokens = sizing.most_tokens;
  return {.sight = media::Sight{{kMarker, kMarker, "\n\n"},
                                [sizing](media::Size image) { return lay_out(sizing, image); }},
          .vision = reader.finish()};
}

}  // namespace

TowerKind kind() {
  return {.families = "deepseek_v41",
          .gguf_projector = "deepseek41v",
          .names = {"vision.", "blocks."},
          .describe = describe};
}

}  // namespace larder::families::towers::deepseek_v41
