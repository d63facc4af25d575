#include "services/gateway/media/image.h"

#include <cerrno>

#include "services/gateway/media/bounds.h"
#include "services/gateway/media/formats.h"

namespace larder::gateway::media {
namespace {

class BlindCanvas final : public Canvas {
  void prepare(Size /*stored*/, Orientation /*orientation*/) override {}
  void add_row(Row /*row*/) override {}
};

}  // namespace

bool is_within_limits(Size size) {
  const std::uint64_t pixels = std::uint64_t{size.width} * size.height;
  return pixels > 0 && pixels <= kMostImagePixels && size.width <= kMostImageSide &&
         size.height <= kMostImageSide;
}

void Canvas::begin(Size stored, Orientation orientation) {
  upright_ = orientation.turn(stored);
  if (!is_within_limits(upright_)) {
    base::fail<BadFile>(
        "the image is {} by {} pixels; it may have 1 to {} in all, and {} on a side",
        upright_.width, upright_.height, kMostImagePixels, kMostImageSide);
  }
  prepare(stored, orientation);
}

void read_image(std::string_view file, Canvas& canvas) {
  errno = 0;  // for fail_to_decode()
  switch (image_format(file)) {
    case ImageFormat::kJpeg: return read_jpeg(file, canvas);
    case ImageFormat::kPng: return read_png(file, canvas);
    case ImageFormat::kWebp: return read_webp(file, canvas);
    case ImageFormat::kGif: return read_gif(file, canvas);
  }
}

Size read_size(std::string_view file) {
  BlindCanvas canvas;
  read_image(file, canvas);
  return canvas.upright_size();
}

Row Canvas::flatten(std::span<std::uint8_t> rgba) {
  const std::size_t pixels = rgba.size() / kRgba;
  for (std::size_t x = 0; x < pixels; ++x) {
    const unsigned alpha = rgba[x * kRgba + kRgb];
    for (std::size_t c = 0; c < kRgb; ++c)
      rgba[x * kRgb + c] = (rgba[x * kRgba + c] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
  return rgba.first(pixels * kRgb);
}

}  // namespace larder::gateway::media
