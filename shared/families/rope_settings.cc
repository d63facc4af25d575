#include "shared/families/rope_settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace larder::families {
namespace {

using checkpoint::Keys;
using enum RopeSettings::Scaling;

constexpr double kLeastTheta = 2, kMostTheta = 1e15;
constexpr double kLeast = 1e-3, kMost = 1e6;  // of the other settings
constexpr std::string_view kShare = "partial_rotary_factor";
constexpr std::string_view kFull = "full_attention", kSliding = "sliding_attention";
constexpr std::string_view kOriginal = "original_max_position_embeddings";

// For a setting where zero means the default.
double nonzero_or(const Keys& keys, std::string_view key, double fallback, double least = kLeast) {
  if (keys.number(key, 0, kMost).value_or(0) == 0) return fallback;
  return *keys.number(key, least, kMost);
}

// What `keys` leave out stays as it is.
void apply_json(const Keys& keys, double context, RopeSettings& rope) {
  const auto required = [&](std::string_view key, double least) {
    return keys.required(key, keys.number(key, least, kMost));
  };
  rope.theta = keys.number("rope_theta", kLeastTheta, kMostTheta).value_or(rope.theta);
  rope.original_context = keys.count(kOriginal, 1).value_or(rope.original_context);
  const std::string_view type_key = keys.has("rope_type") ? "rope_type" : "type";
  const std::string type = keys.text(type_key).value_or("default");
  if (type != "yarn" || rope.scaling != kYarn) {
    rope = {.width = rope.width,
            .theta = rope.theta,
            .original_context = rope.original_context,
            .turning_share = rope.turning_share};
  }
  if (type == "linear") {
    rope.scaling = kLinear;
    rope.factor = required("factor", 1);
  } else if (type == "proportional") {
    rope.turning_share = keys.number(kShare, 0, 1).value_or(1);
    rope.factor = keys.number("factor", 1, kMost).value_or(1);
    if (rope.factor != 1) rope.scaling = kLinear;
  } else if (type == "llama3") {
    rope.scaling = kLlama3;
    rope.factor = required("factor", 1);
    rope.low_turns = required("low_freq_factor", kLeast);
    rope.high_turns = required("high_freq_factor", rope.low_turns);
  } else if (type == "yarn") {
    rope.scaling = kYarn;
    rope.factor =
        keys.number("factor", 1, kMost).value_or(std::max(1.0, context / rope.original_context));
    rope.high_turns = nonzero_or(keys, "beta_fast", rope.high_turns);
    rope.low_turns = nonzero_or(keys, "beta_slow", rope.low_turns);
    rope.truncate = keys.flag("truncate").value_or(rope.truncate);
    rope.amplitude = keys.number("attention_factor", kLeast, kMost);
    rope.strength = nonzero_or(keys, "mscale", rope.strength);
    rope.score_strength = nonzero_or(keys, "mscale_all_dim", rope.score_strength);
  } else if (type != "default") {
    keys.refuse(type_key, "only default, linear, proportional, llama3 and yarn are supported");
  }
}

void apply_text(std::string_view text, const std::string& source, double context,
                RopeSettings& rope) {
  if (text.empty()) return;
  const base::Json object = base::parse_json(text, source);
  apply_json(Keys(object, source), context, rope);
}

std::uint32_t rotated_width(const Keys& keys, const RopeDefaults& defaults,
                            std::uint32_t head_width) {
  if (keys.text("rope_type") == "proportional") return head_width;
  const double share = keys.number(kShare, 0, 1).value_or(defaults.rotated_share);
  if (defaults.rotated_share == 1 && !defaults.may_rotate_part && share != 1)
    keys.refuse(kShare, "this family rotates whole heads");
  const auto width = static_cast<std::uint32_t>(head_width * share);
  if (width == 0 || width % 2 != 0) keys.refuse(kShare, "RoPE needs an even width");
  return width;
}

// Releases have rope_theta and rope_scaling; transformers 5 writes both into rope_parameters.
RopeSettings from_json(const Keys& config, const RopeDefaults& defaults, std::uint32_t head_width,
                       std::uint32_t context, std::string_view layer_type = kFull) {
  std::optional<Keys> keys = config.object("rope_scaling");
  if (!keys) keys = config.object("rope_parameters");
  if (keys && (keys->has(kFull) || keys->has(kSliding))) {
    if (!defaults.window_theta)
      keys->refuse(keys->has(kFull) ? kFull : kSliding,
                   "this family has one RoPE for all its layers");
    keys = keys->object(layer_type);
  }
  const std::string_view theta = layer_type == kFull ? "rope_theta" : "swa_rope_theta";
  RopeSettings rope{
      .width = rotated_width(keys && keys->has(kShare) ? *keys : config, defaults, head_width),
      .theta = config.number(theta, kLeastTheta, kMostTheta).value_or(defaults.theta),
      .original_context = context};
  if (keys) {
    apply_json(*keys, context, rope);
  } else {
    apply_text(defaults.scaling, config.source(), context, rope);
  }
  rope.original_context = config.count(kOriginal, 1).value_or(rope.original_context);
  return rope;
}

RopeSettings from_gguf(const Config& config, const RopeDefaults& defaults, std::uint32_t head_width,
                       std::uint32_t context) {
  const Keys& keys = config.keys();
  RopeSettings rope{.width = keys.count("rope.dimension_count", 2, head_width).value_or(head_width),
                    .theta = keys.number("rope.freq_base", kLeastTheta, kMostTheta).value_or(10000),
                    .original_context = context};
  if (rope.width % 2 != 0) keys.refuse("rope.dimension_count", "RoPE needs an even width");

  const std::optional<std::uint32_t> original = keys.count("rope.scaling.original_context_length");
  if (original > 0U) rope.original_context = *original;

  // Ollama gives gpt-oss a factor and no type, and writes an empty type for no scaling.
  const bool is_yarn_by_default =
      config.architecture() == "gptoss" && keys.has("rope.scaling.factor");
  const std::string type =
      keys.text("rope.scaling.type").value_or(is_yarn_by_default ? "yarn" : "linear");
  if (type == "none" || type.empty()) return rope;
  if (type != "linear" && type != "yarn")
    keys.refuse("rope.scaling.type", "only none, linear and yarn are supported");
  rope.factor =
      nonzero_or(keys, "rope.scaling.factor", nonzero_or(keys, "rope.scale_linear", 1, 1), 1);
  if (rope.factor != 1) rope.scaling = kLinear;
  if (type == "linear") return rope;

  if (keys.has("rope.scaling.yarn_ext_factor")) {
    keys.refuse("rope.scaling.yarn_ext_factor", "this variant of YaRN is not supported");
  }
  rope.scaling = kYarn;
  // It also writes zero for a length that it did not find.
  if (original == 0U) rope.original_context = std::max(1.0, context / rope.factor);
  rope.high_turns = nonzero_or(keys, "rope.scaling.yarn_beta_fast", defaults.gguf_high_turns);
  rope.low_turns = nonzero_or(keys, "rope.scaling.yarn_beta_slow", rope.low_turns);
  rope.truncate = keys.flag("rope.scaling.yarn_truncate").value_or(defaults.gguf_truncates);
  if (const double given = nonzero_or(keys, "rope.scaling.yarn_attn_factor", 0); given > 0)
    rope.amplitude = given;
  // GGUF has a tenth of one strength, and no key for the other, which in every release is the same.
  rope.strength = rope.score_strength =
      10 * nonzero_or(keys, "rope.scaling.yarn_log_multiplier", 0);
  return rope;
}

}  // namespace

RopeSettings read_rope_settings(const Config& config, const RopeDefaults& defaults,
                                std::uint32_t head_width, std::uint32_t context) {
  RopeSettings rope = config.is_gguf() ? from_gguf(config, defaults, head_width, context)
                                       : from_json(config.keys(), defaults, head_width, context);
  apply_text(config.rope_scaling(), "rope-scaling", context, rope);
  return rope;
}

RopeSettings read_window_rope(const Config& config, const RopeDefaults& defaults,
                              std::uint32_t head_width, std::uint32_t context) {
  const RopeDefaults own{.theta = defaults.window_theta.value(),
                         .rotated_share = defaults.rotated_share,
                         .window_theta = defaults.window_theta};
  const Keys& keys = config.keys();
  constexpr Key kWidth{"", "rope.dimension_count_swa"}, kTheta{"", "rope.freq_base_swa"};
  if (!config.is_gguf()) {
    const RopeSettings rope = from_json(keys, own, head_width, context, kSliding);
    config.in_gguf(kWidth, rope.width);
    config.in_gguf(kTheta, static_cast<float>(rope.theta));
    if (rope.scaling != kNone)
      config.refuse_gguf("rope_parameters", "GGUF cannot scale the RoPE of a sliding window");
    return rope;
  }
  const std::string_view width = config.has(kWidth) ? kWidth.gguf : "rope.dimension_count";
  const RopeSettings rope{
      .width = keys.count(width, 2, head_width).value_or(head_width),
      .theta = keys.number(kTheta.gguf, kLeastTheta, kMostTheta).value_or(own.theta)};
  if (rope.width % 2 != 0) keys.refuse(width, "RoPE needs an even width");
  return rope;
}

RopePair read_rope_pair(const Config& config, std::uint32_t width, std::uint32_t context) {
  constexpr Key kPlainTheta{"rope_theta", "rope.freq_base"};
  constexpr Key kCompressedTheta{"compress_rope_theta", "attention.compress_rope_freq_base"};
  const Keys& keys = config.keys();
  RopeSettings plain{.width = width, .original_context = context};
  RopeSettings compressed = config.is_gguf() ? from_gguf(config, {}, width, context) : plain;
  plain.theta = keys.number(config.spell(kPlainTheta), kLeastTheta, kMostTheta).value_or(10000);
  compressed.theta =
      keys.number(config.spell(kCompressedTheta), kLeastTheta, kMostTheta).value_or(160000);
  std::optional<Keys> scaling = keys.object("rope_scaling");
  if (!scaling) scaling = keys.object("rope_parameters");
  if (scaling && scaling->object("main") && scaling->object("compress")) {
    apply_json(*scaling->object("main"), context, plain);
    apply_json(*scaling->object("compress"), context, compressed);
  } else if (scaling) {
    const double theta = compressed.theta;
    apply_json(*scaling, context, compressed);
    compressed.theta = theta;
  }
  apply_text(config.rope_scaling(), "rope-scaling", context, compressed);
  compressed.amplitude = compressed.amplitude.value_or(1);
  config.in_gguf(kPlainTheta, static_cast<float>(plain.theta));
  config.in_gguf(kCompressedTheta, static_cast<float>(compressed.theta));
  if (plain.scaling != kNone)
    config.refuse_gguf("rope_parameters", "GGUF can scale only the RoPE of compressed attention");
  return {plain, compressed};
}

std::vector<std::uint8_t> read_rope_axes(const Config& config, std::size_t pairs) {
  const Keys& keys = config.keys();
  std::vector<std::uint32_t> sections = keys.indices("rope.dimension_sections");
  for (const char* name : {"rope_parameters", "rope_scaling"}) {
    if (const auto own = keys.object(name); own && own->has("mrope_section"))
      sections = own->indices("mrope_section");
  }
  if (sections.size() < 3) sections = {11, 11, 10};
  std::vector<std::uint8_t> axes(pairs);
  for (std::size_t i = 0; i < pairs; ++i) axes[i] = i / 3 < sections[i % 3] ? i % 3 : 0;
  return axes;
}

}  // namespace larder::families
