// What the decoder's child runs, in this process.

#include <algorithm>
#include <vector>

#include "services/gateway/media/image.h"
#include "services/gateway/media/sound.h"
#include "services/gateway/media/views.h"
#include "tests/fuzz/targets.h"

namespace larder::fuzz {

void image(std::string_view input) {
  using media::Filter, media::Resampler;
  gateway::media::read_size(input);
  constexpr media::Size kSize{24, 9};
  const std::vector<media::View> views{
      {.resizes = {{kSize, Filter::kBicubic, Resampler::kTorchvision}}, .size = kSize},
      {.resizes = {{kSize, Filter::kLanczos, Resampler::kPillow}}, .size = kSize}};
  gateway::media::cut_views(input, views, [](std::span<const std::uint8_t> pixels) {
    require(pixels.size() == gateway::media::kRgb * 24 * 9, "a view has its size");
  });
}

// At a low rate, since a few bytes can be an hour of silence.
void sound(std::string_view input) {
  const media::Hearing hearing{{}, 400, 20, 40, 40, 8, 16, -7, 2};
  const std::vector<std::uint8_t> levels = gateway::media::read_levels(input, hearing);
  require(!levels.empty() && levels.size() % hearing.bands == 0, "there are whole frames");
  require(std::ranges::max(levels) < hearing.levels, "each level is one of the hearing's");
}

}  // namespace larder::fuzz
