// What kimi_k25.cc lends to Kimi K3's tower.
#pragma once

#include "shared/families/tower_reader.h"

namespace larder::families::towers::kimi_k25 {

// Its counts are the defaults of the settings.
struct Generation {
  const char* projector = "";  // the only mm_projector_type
  std::uint32_t width = 0, heads = 0, network_width = 0;
  std::optional<std::uint32_t> attention_width;  // where that is a setting of its own
  std::uint32_t most_patches = 0;
  float epsilon = 0;
  AddPositions::Kind positions;
};

struct MoonVit {
  std::uint32_t width = 0, merge = 0;
  float projector_epsilon = 0;
  std::function<media::Layout(media::Size)> lay_out;  // to one view
};

// Up to the last norm before the projector.
MoonVit add_moon_vit(TowerReader& reader, const Generation& generation);
// The merge, and the projector's network.
void add_merger(TowerReader& reader, const MoonVit& vit);

}  // namespace larder::families::towers::kimi_k25
