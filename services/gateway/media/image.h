// Decodes an image to rows of RGB bytes, which are Pillow's, with transparency flattened.
// Only the decoder's child process may call this on a stranger's file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "services/gateway/media/orientation.h"

namespace larder::gateway::media {

inline constexpr std::size_t kRgb = 3;   // bytes of a pixel
inline constexpr std::size_t kRgba = 4;  // and of one with alpha

using Row = std::span<const std::uint8_t>;  // [width][RGB]

// Takes an image as it is stored, so that most images are never in memory whole.
class Canvas {
 public:
  virtual ~Canvas() = default;

  // Before any pixel is decoded. Throws BadFile for a size past the limits.
  void begin(Size stored, Orientation orientation);
  // Then each row, from the top.
  virtual void add_row(Row row) = 0;

  // In place, and by default over white. The result is the front of `rgba`.
  virtual Row flatten(std::span<std::uint8_t> rgba);

  Size upright_size() const { return upright_; }

 private:
  virtual void prepare(Size stored, Orientation orientation) = 0;

  Size upright_;
};

// Of an animation, the first frame. Throws BadFile.
void read_image(std::string_view file, Canvas& canvas);

// The upright size, if all of the image can be decoded.
Size read_size(std::string_view file);

bool is_within_limits(Size size);

// For read_image(), and each in a file of its own.
void read_jpeg(std::string_view file, Canvas& canvas);
void read_png(std::string_view file, Canvas& canvas);
void read_webp(std::string_view file, Canvas& canvas);
void read_gif(std::string_view file, Canvas& canvas);

}  // namespace larder::gateway::media
