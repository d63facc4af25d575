#include "shared/families/tower_layout.h"

#include <algorithm>
#include <cassert>

namespace larder::families {

media::Layout single_view(media::Size size, media::Size grid, media::Filter filter) {
  return {{{.resizes = {{size, filter}},
            .size = size,
            .grid = grid,
            .tokens = grid.width * grid.height}}};
}

media::Layout PaddedGrid::lay_out(media::Size size) const {
  assert(cell > 1 && most_tokens > 0);
  const std::uint32_t longer = std::max(size.width, size.height);
  const auto scaled = [&](std::uint64_t new_longer) {
    const auto side = [&](std::uint32_t old) -> std::uint32_t {
      return std::max<std::uint64_t>(old * new_longer / longer, 1);
    };
    return media::Size{side(size.width), side(size.height)};
  };
  const auto grid = [this](media::Size of) {
    return media::Size{(of.width - (pads_every_row ? 0 : 1)) / cell + 1,
                       (of.height - 1) / cell + 1};
  };
  std::uint64_t fits = 1;
  for (std::uint64_t too_long = longer + std::uint64_t{1}; fits + 1 < too_long;) {
    const std::uint64_t middle = (fits + too_long) / 2;
    const media::Size cells = grid(scaled(middle));
    (std::uint64_t{cells.width} * cells.height <= most_tokens ? fits : too_long) = middle;
  }
  return single_view(scaled(fits), grid(scaled(fits)), filter);
}

}  // namespace larder::families
