// Kimi K3's vision tower: K2.5's with RMSNorm, wider heads and a norm after the projector. The
// prompt states each image's size, and a chequerboard shows through a transparent one.
#include <limits>

#include "shared/families/towers/moon_vit.h"

namespace larder::families::towers::kimi_k3 {
namespace {

constexpr kimi_k25::Generation kGeneration{
    .projector = "patchmergerv2",
    .width = 1024,
    .heads = 12,
    .network_width = 4096,
    .attention_width = 1536,
    .most_patches = 65536,
    .epsilon = std::numeric_limits<float>::epsilon(),  // PyTorch's default
    .positions = AddPositions::Kind::kBilinearToEdges};
constexpr const char* kMarker = "<|media_pad|>";

// The release has the only kind that is supported. Under any other, it is the usual white.
std::optional<media::Backdrop> read_backdrop(const TowerReader& reader) {
  const std::optional<checkpoint::Keys> media = reader.processor().object("media_proc_cfg");
  if (!media) return media::Backdrop{8, 255, 180};
  const std::optional<checkpoint::Keys> keys = media->object("transparent_bg_config");
  if (!keys || keys->text("pattern") != "chessboard" ||
      media->text("transparent_bg_fill_stage") != "after_resize")
    return std::nullopt;
  media::Backdrop backdrop{keys->count("chessboard_square_size", 1).value_or(16),
                           keys->count("chessboard_white_value", 0, 255).value_or(255),
                           keys->count("chessboard_gray_value", 0, 255).value_or(200)};
  if (keys->flag("chessboard_square_on_top_left") == false)
    std::swap(backdrop.top_left, backdrop.other);
  return backdrop;
}

Senses describe(TowerReader& reader) {
  reader.require_text("norm_type", "rmsnorm");
  reader.require_text("pos_emb_interpolation_mode", "bilinear");
  const kimi_k25::MoonVit vit = add_moon_vit(reader, kGeneration);
  add_merger(reader, vit);
  reader.add(reader.norm({"mm_projector.post_norm", "mm.post_norm"}, reader.hidden(),
                         vit.projector_epsilon));

  const auto lay_out = [vit, backdrop = read_backdrop(reader)](media::Size image) {
    media::Layout layout = vit.lay_out(image);
    media::View& view = layout.views.front();
    view.resizes.front().resampler = media::Resampler::kPillow;
    view.backdrop = backdrop;
    view.before =
        fmt::format("<|media_begin|>image {}x{}<|media_content|>", image.width, image.height);
    layout.after = "<|media_end|>";
    return layout;
  };
  return {.sight = media::Sight{{kMarker, kMarker, ""}, lay_out}, .vision = reader.finish()};
}

}  // namespace

TowerKind kind() {
  return {.families = "kimi_k3",
          .gguf_projector = "kimik31",
          .names = {"vision_tower.", "encoder.blocks."},
          .describe = describe};
}

}  // namespace larder::families::towers::kimi_k3
