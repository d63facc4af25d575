#include <fmt/format.h>

#include <cassert>

#include "shared/families/blocks.h"

namespace larder::families {
namespace {

constexpr Key kAttentionBias{"attention_bias", ""};

std::uint32_t head_width(const Decoder& decoder, const Key& key, std::uint32_t heads) {
  if (const std::optional<std::uint32_t> given = decoder.config.count(key)) return *given;
  if (decoder.defaults.head_width && !decoder.config.is_gguf()) return *decoder.defaults.head_width;
  if (decoder.hidden() % heads != 0 || decoder.hidden() / heads > key.most) {
    decoder.config.refuse(
        key::kHeads, fmt::format("must divide the hidden size of {} into heads at most {} wide",
                                 decoder.hidden(), key.most));
  }
  return decoder.hidden() / heads;
}

// GGUF has no setting for biases: they apply where they are present.
bool has_bias(const Decoder& decoder, bool is_present) {
  const Config& config = decoder.config;
  return config.flag(kAttentionBias)
      .value_or(config.is_gguf() ? is_present : decoder.defaults.attention_bias);
}

}  // namespace

HeadShape head_shape(const Decoder& decoder) {
  const Config& config = decoder.config;
  HeadShape a{.heads = config.count(key::kHeads, decoder.defaults.heads)};
  a.kv_heads =
      config.count(key::kKvHeads)
          .value_or(config.is_gguf() ? a.heads : decoder.defaults.kv_heads.value_or(a.heads));
  a.key_width = head_width(decoder, key::kKeyWidth, a.heads);
  a.value_width = head_width(decoder, key::kValueWidth, a.heads);
  return a;
}

std::uint32_t count_in_layer(const Decoder& decoder, const Key& key, std::uint32_t class_default) {
  const Config& config = decoder.config;
  if (!config.is_gguf()) return config.count(key, class_default);
  const auto count =
      static_cast<std::uint32_t>(config.of_layer(key, decoder.layer(), key.most).value_or(0));
  if (count == 0) config.refuse(key, "must be above zero in every layer");
  return count;
}

Attention attention_heads(Decoder& decoder, const HeadShape& shape, bool gated,
                          Projected projected) {
  assert(shape.kv_heads > 0);
  if (shape.heads % shape.kv_heads != 0)
    decoder.config.refuse(key::kKvHeads,
                          fmt::format("must divide the {} query heads", shape.heads));
  Attention a{.heads = shape.heads,
              .kv_heads = shape.kv_heads,
              .key_width = shape.key_width,
              .value_width = shape.value_width,
              .scale = inverse_root(shape.key_width),
              .gated = gated};
  const QkvTensors inputs(decoder, {a.heads * (a.key_width + (gated ? a.value_width : 0)),
                                    a.kv_heads * a.key_width, a.kv_heads * a.value_width});
  const auto take = [&](std::size_t which) {
    Linear input = inputs.linear(which);
    if (has_bias(decoder, inputs.has_bias(which))) input.bias = inputs.bias(which);
    return input;
  };
  a.query = take(0);
  if (projected != Projected::kNeither) a.key = take(1);
  if (projected == Projected::kKeysAndValues) a.value = take(2);
  a.output = decoder.linear(kOutput, decoder.hidden(), a.heads * a.value_width);
  if (decoder.defaults.biases_output && has_bias(decoder, decoder.has(kOutputBias)))
    a.output.bias = decoder.numbers(kOutputBias, {decoder.hidden()});
  return a;
}

Attention grouped_query_attention(Decoder& decoder, bool gated) {
  const Config& config = decoder.config;
  const HeadShape a = head_shape(decoder);
  if (a.key_width % 2 != 0) {
    config.refuse(config.has(key::kKeyWidth) ? key::kKeyWidth : key::kHeads,
                  fmt::format("RoPE needs an even head width, not {}", a.key_width));
  }
  Rope rope = decoder.rope(a.key_width);
  Attention attention = attention_heads(decoder, a, gated);
  attention.rope = std::move(rope);
  return attention;
}

void add_head_norms(Decoder& decoder, Attention& attention) {
  attention.query_norm = decoder.norm(kQueryNorm, attention.key_width);
  if (attention.key) attention.key_norm = decoder.norm(kKeyNorm, attention.key_width);
}

Attention gated_attention(Decoder& decoder) {
  Attention attention = grouped_query_attention(decoder, true);
  add_head_norms(decoder, attention);
  attention.rope.axes = read_rope_axes(decoder.config, attention.rope.frequencies.size());
  return attention;
}

std::optional<bool> is_listed_windowed(const Decoder& decoder) {
  const auto listed = decoder.config.layer_flags(key::kWindowedLayers, decoder.layer_count(),
                                                 "sliding_attention", {"full_attention"});
  return listed ? std::optional<bool>(listed->at(decoder.layer())) : std::nullopt;
}

RopeDefaults rope_of_rotary_dim(const Config& config, double theta) {
  constexpr Key kRotated{"rotary_dim", "", 1024};
  RopeDefaults rope{.theta = theta, .may_rotate_part = true};
  if (const auto rotated = config.count(kRotated)) {
    const std::uint32_t whole = config.count(key::kKeyWidth, 128);
    if (*rotated > whole) config.refuse(kRotated, "must be at most a head's width");
    rope.rotated_share = (*rotated + 0.5) / whole;  // it is rounded down again
  }
  return rope;
}

// A ring is copied at every step, so a longer window is better left in the pages.
void keep_only_window(Attention& attention, std::uint32_t window) {
  constexpr std::uint32_t kLongestRing = 512;
  attention.window = window;
  attention.ring = window <= kLongestRing;
}

}  // namespace larder::families
