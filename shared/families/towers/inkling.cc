// Inkling's towers, which have no attention. An image's token comes from its own pixels, through
// layers that each join a larger square. A sound's is the sum of its mel bands' embeddings.
#include <cmath>

#include "shared/base/units.h"
#include "shared/families/tower_layout.h"
#include "shared/families/tower_reader.h"

namespace larder::families::towers::inkling {
namespace {

constexpr Key kLayers{"num_hidden_layers", "block_count", 256, "n_layers"};
constexpr std::uint32_t kFrames = 2;
constexpr float kEpsilon = 1e-6F;
constexpr TensorName kLevels{"model.audio.encoder", "a.dmel.embedding"};

// The side of the square of pixels that a row stands for after each layer. The sides to choose from
// grow by the patch's prime factors, and the areas should grow evenly, on a scale of logarithms.
std::vector<std::uint32_t> plan_sides(const TowerReader& reader, std::uint32_t patch) {
  std::vector<std::uint32_t> choices{patch};
  for (std::uint32_t prime = 2; choices.back() > 1; ++prime) {
    while (choices.back() % prime == 0) choices.push_back(choices.back() / prime);
  }
  const std::uint32_t layers = reader.count(kLayers, 24);
  std::vector<std::uint32_t> sides;
  for (std::uint32_t layer = 1; layer < layers; ++layer) {
    const double ideal = std::log(3.0 * kFrames * patch * patch) * layer / layers;
    const auto distance = [ideal](double area) { return std::abs(std::log(area) - ideal); };
    const std::uint32_t side =
        std::ranges::min(choices, {}, [&](double each) { return distance(each * each); });
    if (side <= (sides.empty() ? 1 : sides.back()) ||
        distance(1.0 * kFrames * patch * patch) < distance(1.0 * side * side))
      reader.vision().refuse(kLayers.json_alias, "each layer must join a larger square");
    sides.push_back(side);
  }
  sides.push_back(patch);
  return sides;
}

void add_layers(TowerReader& reader, const std::vector<std::uint32_t>& sides) {
  std::uint64_t width = 3;
  for (std::size_t i = 0; i < sides.size(); ++i) {
    const auto name = [i](const char* part) {
      return std::pair(fmt::format("layers.{}_{}", part, i), fmt::format("v.hmlp.{}.{}", i, part));
    };
    const bool is_last = i + 1 == sides.size();
    const std::uint32_t fold = sides[i] / (i == 0 ? 1 : sides[i - 1]);
    if (i > 0 && fold > 1) reader.add(Merge{fold});
    if (is_last) reader.add(Repeat{kFrames});
    const std::uint64_t inputs = width * fold * fold * (is_last ? kFrames : 1);
    width = is_last ? reader.hidden() : base::round_up(3 * sides[i] * sides[i], 64U);
    const auto [linear, gguf_linear] = name("linear");
    reader.add(reader.projection({linear, gguf_linear}, {width, inputs}));
    if (is_last) break;
    const auto [norm, gguf_norm] = name("norm");
    reader.add(reader.norm({norm, gguf_norm}, width, kEpsilon));
    reader.add(kernels::Gating(kernels::Gating::kGeluErf));
  }
  reader.add(reader.norm({"final_norm", "v.hmlp.final_norm"}, width, kEpsilon));
}

media::Sight read_sight(const TowerReader& reader, std::uint32_t patch) {
  const checkpoint::Keys& keys = reader.processor();
  if (const auto size = keys.object("size"); size && size->count("height") != patch)
    keys.refuse("size", "must be the tower's patch_size");
  const double factor = keys.number("rescale_image_frac", 0.01, 16).value_or(1);
  constexpr std::string_view kLongest = "rescale_image_max_upscaled_long_edge";
  const double longest = keys.is_null(kLongest) ? HUGE_VAL : keys.count(kLongest).value_or(2048);
  reader.in_gguf("vision.rescale_image_frac", static_cast<float>(factor));
  reader.in_gguf(fmt::format("vision.{}", kLongest), static_cast<std::uint32_t>(std::min<double>(
                                                         longest, checkpoint::Keys::kMaxCount)));
  const PaddedGrid grid{patch, reader.most_tokens(), reader.filter(media::Filter::kLanczos), true};
  const std::string marker = reader.processors().text("image_token").value_or("<|unused_200054|>");
  return {{marker, "<|content_image|>" + marker}, [=](media::Size image) {
            const double longer = std::max(image.width, image.height);
            const double ratio = std::min(longer * factor, std::max(longest, longer)) / longer;
            const auto scaled = [ratio](double side) -> std::uint32_t {
              return std::max(std::floor(side * ratio + 0.5), 1.0);
            };
            return grid.lay_out({scaled(image.width), scaled(image.height)});
          }};
}

media::Hearing read_hearing(const TowerReader& reader) {
  const checkpoint::Keys all = reader.processors();
  const checkpoint::Keys keys = all.object("feature_extractor").value_or(reader.processor());
  const std::uint32_t rate = keys.count("sampling_rate", 1000, 96000).value_or(16000);
  const double hop = keys.number("audio_token_duration_s", 0.001, 1).value_or(0.05) * rate;
  const auto window = static_cast<std::uint32_t>(
      std::lround(keys.number("window_size_multiplier", 1, 8).value_or(2) * hop));
  const std::string marker = all.text("audio_token").value_or("<|unused_200053|>");
  const media::Hearing hearing{
      .markers = {marker, fmt::format("<|content_audio_input|>{}<|audio_end|>", marker)},
      .sample_rate = rate,
      .hop = static_cast<std::uint32_t>(std::lround(hop)),
      .window = window,
      .fft = keys.count("n_fft", window, 1 << 20).value_or(window),
      .bands = keys.count("feature_size", 1, 1024).value_or(80),
      .levels = all.count("num_dmel_bins", 2, 256).value_or(16),
      .least = static_cast<float>(all.number("dmel_min_value", -100, 100).value_or(-7)),
      .most = static_cast<float>(all.number("dmel_max_value", -100, 100).value_or(2))};
  if (hearing.most <= hearing.least) all.refuse("dmel_max_value", "must be above dmel_min_value");
  return hearing;
}

Tower read_audio(TowerReader& reader, const media::Hearing& hearing) {
  const std::optional<checkpoint::Keys> keys = reader.config().object("audio_config");
  const std::uint32_t levels =
      keys ? keys->count("mel_vocab_size", hearing.levels, 256).value_or(256) : hearing.levels;
  const std::uint32_t hidden = reader.hidden();
  reader.in_gguf("has_audio_encoder", true);
  reader.in_gguf("audio.projection_dim", hidden);
  reader.in_gguf("audio.num_mel_bins", hearing.bands);
  reader.add(
      SumLevels{reader.table(kLevels, {std::uint64_t{hearing.bands} * levels, hidden}), levels});
  reader.add(reader.norm({"model.audio.final_norm", "a.dmel.final_norm"}, hidden, kEpsilon));
  reader.tower.most_tokens = media::Hearing::kMostSpanFrames;
  return reader.finish();
}

Senses describe(TowerReader& reader) {
  if (reader.vision().count("temporal_patch_size").value_or(kFrames) != kFrames)
    reader.vision().refuse("temporal_patch_size", "only 2 is supported");
  const std::uint32_t patch = reader.count(tower_key::kPatchSide, 40);
  if (patch < 2) reader.vision().refuse("patch_size", "must be at least 2");
  const std::vector<std::uint32_t> sides = plan_sides(reader, patch);
  Patching& patching = reader.tower.patching =
      reader.patching(sides.front(), kClipMean, kClipDeviation);
  patching.channels_last = true;
  patching.padding = -1;
  add_layers(reader, sides);
  reader.tower.most_tokens = reader.most_tokens();
  Senses senses{.sight = read_sight(reader, patch), .vision = reader.finish()};
  if (reader.has(kLevels))
    senses.audio = read_audio(reader, senses.hearing.emplace(read_hearing(reader)));
  return senses;
}

}  // namespace

TowerKind kind() {
  return {.families = "inkling",
          .gguf_projector = "inkling",
          .names = {"model.visual.", "layers."},
          .describe = describe};
}

}  // namespace larder::families::towers::inkling
