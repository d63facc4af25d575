// Which way up an image is stored.
#pragma once

#include <string_view>

#include "shared/media/recipe.h"

namespace larder::gateway::media {

using larder::media::Size;

// To set an image upright, reverse its stored axes as these say, and then transpose it.
struct Orientation {
  // Also turns an upright size into the stored one.
  Size turn(Size size) const { return transposes ? Size{size.height, size.width} : size; }

  bool reverses_x = false;
  bool reverses_y = false;
  bool transposes = false;
};

// By EXIF's tag, or else XMP's, as Pillow takes it. Metadata that is empty or damaged says nothing.
Orientation read_orientation(std::string_view exif, std::string_view xmp);

// What precedes EXIF's data in a JPEG, and in some other files.
inline constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

}  // namespace larder::gateway::media
