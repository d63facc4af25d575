#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <cassert>
#include <memory>
#include <vector>

#include "services/gateway/media/formats.h"
#include "services/gateway/media/image.h"

namespace larder::gateway::media {
namespace {

// libwebp's iterators own nothing, and point into the file.
std::string_view webp_chunk(const WebPDemuxer* webp, const char* name) {
  WebPChunkIterator found;
  if (WebPDemuxGetChunk(webp, name, 1, &found) == 0) return {};
  return {reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size};
}

}  // namespace

void read_webp(std::string_view file, Canvas& canvas) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(file.data()), file.size()};
  WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> webp(
      WebPDemuxPartial(&data, &state), WebPDemuxDelete);
  WebPIterator frame;
  if (!webp || state != WEBP_DEMUX_DONE || WebPDemuxGetFrame(webp.get(), 1, &frame) == 0) {
    const bool is_cut = state == WEBP_DEMUX_PARSING_HEADER || state == WEBP_DEMUX_PARSED_HEADER;
    fail_to_decode("WebP image", is_cut ? kCutShort : "its header is damaged");
  }
  const Size size{WebPDemuxGetI(webp.get(), WEBP_FF_CANVAS_WIDTH),
                  WebPDemuxGetI(webp.get(), WEBP_FF_CANVAS_HEIGHT)};
  canvas.begin(size,
               read_orientation(webp_chunk(webp.get(), "EXIF"), webp_chunk(webp.get(), "XMP ")));

  // An animation's frame may cover only a part of the canvas, whose rest is transparent black.
  const bool is_see_through = (WebPDemuxGetI(webp.get(), WEBP_FF_FORMAT_FLAGS) & ALPHA_FLAG) != 0;
  const std::size_t left = frame.x_offset, top = frame.y_offset;
  const std::size_t width = frame.width, height = frame.height;
  assert(left + width <= size.width && top + height <= size.height);
  const bool has_alpha = frame.has_alpha != 0 || is_see_through;
  const std::size_t channels = has_alpha ? kRgba : kRgb, row_bytes = width * channels;
  std::vector<std::uint8_t> pixels(height * row_bytes);
  const auto decode = has_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(frame.fragment.bytes, frame.fragment.size, pixels.data(), pixels.size(),
             static_cast<int>(row_bytes)) == nullptr) {
    fail_to_decode("WebP image", "its pixels are damaged");
  }
  std::vector<std::uint8_t> row(size.width * channels);
  for (std::size_t y = 0; y < size.height; ++y) {
    std::ranges::fill(row, 0);
    if (y >= top && y < top + height)
      std::copy_n(&pixels[(y - top) * row_bytes], row_bytes, &row[left * channels]);
    canvas.add_row(has_alpha ? canvas.flatten(row) : Row(row));
  }
}

}  // namespace larder::gateway::media
