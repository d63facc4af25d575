#include <png.h>

#include <algorithm>
#include <charconv>
#include <new>
#include <string>
#include <vector>

#include "services/gateway/media/formats.h"
#include "services/gateway/media/image.h"

namespace larder::gateway::media {
namespace {

// The exception unwinds libpng's frames, as the longjmp that it expects would.
[[noreturn]] void on_png_error(png_structp /*png*/, png_const_charp cause) {
  fail_to_decode("PNG image", cause);
}

void take_png_bytes(png_structp png, png_bytep into, std::size_t count) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (rest.size() < count) png_error(png, kCutShort);
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(into), count));
}

struct PngReader {
  PngReader() = default;
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_png_error,
                                           [](png_structp, png_const_charp) {});
  png_infop info = png_create_info_struct(png);
};

// libpng would find one that follows the pixels only once it had decoded them.
std::string_view exif_chunk(std::string_view file) {
  constexpr std::size_t kSignatureBytes = 8, kHeadBytes = 8, kChecksumBytes = 4;
  for (std::size_t at = kSignatureBytes; at + kHeadBytes <= file.size();) {
    const std::size_t length = png_get_uint_32(reinterpret_cast<png_const_bytep>(&file[at]));
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + kHeadBytes, length);
    at += kHeadBytes + length + kChecksumBytes;
  }
  return {};
}

std::string_view text_chunk(const PngReader& reader, std::string_view key) {
  png_textp texts = nullptr;
  const int count = png_get_text(reader.png, reader.info, &texts, nullptr);
  for (const png_text& text : std::span(texts, count))
    if (text.key == key && text.text != nullptr) return text.text;
  return {};
}

// ImageMagick's form: three lines of heading, and then lines of hexadecimal bytes.
std::string profile_bytes(std::string_view profile) {
  for (int line = 0; line < 3; ++line) profile.remove_prefix(profile.find('\n') + 1);
  std::string bytes;
  while (profile.size() >= 2) {
    std::uint8_t byte = 0;
    const bool is_byte = std::from_chars(&profile[0], &profile[1] + 1, byte, 16).ec == std::errc();
    if (is_byte) bytes.push_back(static_cast<char>(byte));
    profile.remove_prefix(is_byte ? 2 : 1);
  }
  return bytes;
}

Orientation png_orientation(std::string_view file, const PngReader& reader) {
  const std::string profile = profile_bytes(text_chunk(reader, "Raw profile type exif"));
  const std::string_view exif = exif_chunk(file);
  return read_orientation(exif.empty() ? profile : exif, text_chunk(reader, "XML:com.adobe.xmp"));
}

// The next row of the image, or of an interlaced one's pass.
Row next_png_row(const PngReader& reader, std::span<std::uint8_t> room, std::size_t pixels,
                 Canvas& canvas) {
  png_read_row(reader.png, room.data(), nullptr);
  return png_get_channels(reader.png, reader.info) == kRgba
             ? canvas.flatten(room.first(pixels * kRgba))
             : Row(room.first(pixels * kRgb));
}

// libpng's own merging of passes would need room for the whole image's alpha too.
void read_png_passes(const PngReader& reader, std::span<std::uint8_t> room, Size size,
                     Canvas& canvas) {
  const std::size_t row_bytes = size.width * kRgb;
  std::vector<std::uint8_t> image(size.height * row_bytes);
  for (int pass = 0; pass < PNG_INTERLACE_ADAM7_PASSES; ++pass) {
    const std::size_t columns = PNG_PASS_COLS(size.width, pass);
    const std::size_t rows = columns == 0 ? 0 : PNG_PASS_ROWS(size.height, pass);
    for (std::size_t y = 0; y < rows; ++y) {
      const Row row = next_png_row(reader, room, columns, canvas);
      std::uint8_t* into = &image[PNG_ROW_FROM_PASS_ROW(y, pass) * row_bytes];
      for (std::size_t x = 0; x < columns; ++x)
        std::copy_n(&row[x * kRgb], kRgb, into + PNG_COL_FROM_PASS_COL(x, pass) * kRgb);
    }
  }
  for (std::size_t y = 0; y < size.height; ++y) canvas.add_row({&image[y * row_bytes], row_bytes});
}

}  // namespace

void read_png(std::string_view file, Canvas& canvas) {
  const PngReader reader;
  if (reader.info == nullptr) throw std::bad_alloc();
  std::string_view rest = file;
  png_set_read_fn(reader.png, &rest, take_png_bytes);
  png_set_user_limits(reader.png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // the canvas states ours
  png_read_info(reader.png, reader.info);
  const Size size{png_get_image_width(reader.png, reader.info),
                  png_get_image_height(reader.png, reader.info)};
  canvas.begin(size, png_orientation(file, reader));

  png_set_expand(reader.png);
  png_set_strip_16(reader.png);
  png_set_gray_to_rgb(reader.png);
  png_read_update_info(reader.png, reader.info);
  std::vector<std::uint8_t> room(png_get_rowbytes(reader.png, reader.info));
  if (png_get_interlace_type(reader.png, reader.info) != PNG_INTERLACE_NONE)
    return read_png_passes(reader, room, size, canvas);
  for (std::size_t y = 0; y < size.height; ++y)
    canvas.add_row(next_png_row(reader, room, size.width, canvas));
}

}  // namespace larder::gateway::media
