// Resizes an image and sets it upright, as its rows arrive. The result is, bit for bit, that of
// setting it upright first, and then resizing it with torchvision or Pillow.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "services/gateway/media/image.h"
#include "services/gateway/media/taps.h"

namespace larder::gateway::media {

using larder::media::Resize;

struct Image {
  Row row(std::size_t y) const { return {&pixels[y * size.width * kRgb], size.width * kRgb}; }

  Size size;
  std::vector<std::uint8_t> pixels;  // [height][width][RGB]
};

// Beside its result, it holds only the rows that one row of that depends on.
class Resizer {
 public:
  Resizer(Size stored, Orientation orientation, const Resize& resize);

  void add_row(Row row);
  // After the last row.
  Image take();

 private:
  Row resize_across(Row row);
  Row blend_down(std::size_t output);
  void place(Row row);

  Orientation orientation_;
  Size target_;                        // as stored
  std::optional<Taps> across_, down_;  // the stored axes; none for one that keeps its length
  bool goes_across_first_ = true;      // each pass rounds to bytes, so their order shows
  std::size_t rows_added_ = 0, rows_placed_ = 0;

  std::vector<std::int16_t> planes_;             // [RGB][stored width + across_->stride]
  std::vector<std::vector<std::uint8_t>> ring_;  // the latest inputs of the pass down
  std::vector<std::int32_t> sums_;
  std::vector<std::uint8_t> across_row_, down_row_;
  Image result_;
};

}  // namespace larder::gateway::media
