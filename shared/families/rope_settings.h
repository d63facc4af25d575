// What a model's settings, and the user's rope-scaling, say about RoPE.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "shared/families/config.h"
#include "shared/families/model.h"

namespace larder::families {

// What a family has where the settings say nothing.
struct RopeDefaults {
  double theta = 10000;
  double rotated_share = 1;  // of a head; only a family that has less heeds the key for it
  std::string_view scaling;  // as config.json would have it
  bool gguf_truncates = true;
  double gguf_high_turns = 32;
  bool may_rotate_part = false;        // it heeds that key even so
  std::optional<double> window_theta;  // where the layers with a sliding window have their own RoPE
  bool keeps_divisors = false;         // GGUF's are no scaling, so `rope-scaling` leaves them
};

RopeSettings read_rope_settings(const Config& config, const RopeDefaults& defaults,
                                std::uint32_t head_width, std::uint32_t context);

RopeSettings read_window_rope(const Config& config, const RopeDefaults& defaults,
                              std::uint32_t head_width, std::uint32_t context);

// DeepSeek V4 has two RoPEs. Only that of the layers with compressed attention is scaled.
struct RopePair {
  RopeSettings plain, compressed;
};

RopePair read_rope_pair(const Config& config, std::uint32_t width, std::uint32_t context);

// Qwen's interleaved M-RoPE: the pairs take the three axes in turn, until an axis has its section.
std::vector<std::uint8_t> read_rope_axes(const Config& config, std::size_t pairs);

}  // namespace larder::families
