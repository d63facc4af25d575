// Layouts that several towers have in common.
#pragma once

#include "shared/media/recipe.h"

namespace larder::families {

// The image at `size`, in a grid of merged patches that covers it.
media::Layout single_view(media::Size size, media::Size grid, media::Filter filter);

// For a tower that pads an image to whole cells, and does not stretch it.
struct PaddedGrid {
  // The image at `size`, or at the largest size of that shape that is within the limit.
  media::Layout lay_out(media::Size size) const;

  std::uint32_t cell = 0;  // a merged patch's side, in pixels
  std::uint32_t most_tokens = 0;
  media::Filter filter = media::Filter::kBicubic;
  bool pads_every_row = false;  // by a whole cell, where the width needs none
};

}  // namespace larder::families
