#include <array>
#include <cstdio>
#include <memory>
#include <vector>

// clang-format off: each needs the one before it
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "services/gateway/media/formats.h"
#include "services/gateway/media/image.h"

namespace larder::gateway::media {
namespace {

constexpr int kMetadataMarker = JPEG_APP0 + 1;
constexpr std::string_view kXmpPrefix = "http://ns.adobe.com/xap/1.0/";

struct JpegErrors : jpeg_error_mgr {
  bool has_met_end = false;
};

// The exception unwinds libjpeg's frames, as the longjmp that it expects would.
[[noreturn]] void on_jpeg_error(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  jpeg->err->format_message(jpeg, text.data());
  const bool is_cut = static_cast<JpegErrors*>(jpeg->err)->has_met_end;
  fail_to_decode("JPEG image", is_cut ? kCutShort : text.data());
}

// After some warnings, libjpeg would make up the pixels that it lacks.
void on_jpeg_message(j_common_ptr jpeg, int /*level*/) {
  const int code = jpeg->err->msg_code;
  if (code == JWRN_JPEG_EOF) static_cast<JpegErrors*>(jpeg->err)->has_met_end = true;
  if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
    on_jpeg_error(jpeg);
}

std::string_view jpeg_metadata(const jpeg_decompress_struct& jpeg, std::string_view prefix) {
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(prefix)) return data;
  }
  return {};
}

// In place. The inks are stored inverted, as Adobe's programs write them.
Row inks_to_rgb(std::span<std::uint8_t> cmyk) {
  const std::size_t pixels = cmyk.size() / 4;
  for (std::size_t x = 0; x < pixels; ++x) {
    const unsigned light = cmyk[x * 4 + 3];
    for (std::size_t c = 0; c < kRgb; ++c)
      cmyk[x * kRgb + c] = (cmyk[x * 4 + c] * light + 127) / 255;
  }
  return cmyk.first(pixels * kRgb);
}

}  // namespace

void read_jpeg(std::string_view file, Canvas& canvas) {
  JpegErrors errors;
  jpeg_decompress_struct jpeg{};
  jpeg.err = jpeg_std_error(&errors);
  errors.error_exit = on_jpeg_error;
  errors.emit_message = on_jpeg_message;
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> owner(
      &jpeg, jpeg_destroy_decompress);
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_save_markers(&jpeg, kMetadataMarker, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
  canvas.begin({jpeg.image_width, jpeg.image_height},
               read_orientation(jpeg_metadata(jpeg, kExifPrefix), jpeg_metadata(jpeg, kXmpPrefix)));

  const bool has_inks = jpeg.num_components == 4;
  jpeg.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&jpeg);
  std::vector<std::uint8_t> row(std::size_t{jpeg.output_width} * jpeg.output_components);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW line = row.data();
    jpeg_read_scanlines(&jpeg, &line, 1);
    canvas.add_row(has_inks ? inks_to_rgb(row) : Row(row));
  }
  // A single Huffman scan warns if it lacks any pixel, so it alone may lack the closing marker.
  if (errors.has_met_end && (jpeg_has_multiple_scans(&jpeg) || jpeg.arith_code))
    fail_to_decode("JPEG image", kCutShort);
}

}  // namespace larder::gateway::media
