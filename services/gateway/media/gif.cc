#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "services/gateway/media/formats.h"
#include "services/gateway/media/image.h"

namespace larder::gateway::media {
namespace {

using Palette = std::array<std::array<std::uint8_t, kRgb>, 256>;

[[noreturn]] void fail_gif(int code) {
  const bool is_cut = code == D_GIF_ERR_READ_FAILED || code == D_GIF_ERR_NO_SCRN_DSCR;
  const char* cause = is_cut ? kCutShort : GifErrorString(code);
  fail_to_decode("GIF image", cause != nullptr ? cause : "it is damaged");
}

void check_gif(const GifFileType& gif, int result) {
  if (result == GIF_ERROR) fail_gif(gif.Error);
}

int take_gif_bytes(GifFileType* gif, GifByteType* into, int count) {
  std::string_view& rest = *static_cast<std::string_view*>(gif->UserData);
  const std::size_t taken = rest.copy(reinterpret_cast<char*>(into), count);
  rest.remove_prefix(taken);
  return static_cast<int>(taken);
}

// Reads up to the first frame's pixels. Returns its transparent index, or NO_TRANSPARENT_COLOR.
int find_first_frame(GifFileType& gif) {
  GraphicsControlBlock control{.TransparentColor = NO_TRANSPARENT_COLOR};
  while (true) {
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    check_gif(gif, DGifGetRecordType(&gif, &type));
    if (type == IMAGE_DESC_RECORD_TYPE) break;
    if (type != EXTENSION_RECORD_TYPE) fail_to_decode("GIF image", "it has no frame");
    int code = 0;
    GifByteType* block = nullptr;  // its length, and then its bytes
    check_gif(gif, DGifGetExtension(&gif, &code, &block));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr)
      DGifExtensionToGCB(block[0], block + 1, &control);
    while (block != nullptr) check_gif(gif, DGifGetExtensionNext(&gif, &block));
  }
  check_gif(gif, DGifGetImageDesc(&gif));
  return control.TransparentColor;
}

// A file with no colours is grey.
Palette gif_palette(const GifFileType& gif, int transparent, Canvas& canvas) {
  const ColorMapObject* map = gif.Image.ColorMap != nullptr ? gif.Image.ColorMap : gif.SColorMap;
  Palette palette{};
  for (int index = 0; std::cmp_less(index, palette.size()); ++index) {
    std::array<std::uint8_t, kRgba> rgba{};
    if (map == nullptr) {
      rgba.fill(index);
    } else if (index < map->ColorCount) {
      const GifColorType& colour = map->Colors[index];
      rgba = {colour.Red, colour.Green, colour.Blue};
    }
    rgba[kRgb] = index == transparent ? 0 : 255;
    std::ranges::copy(canvas.flatten(rgba), palette[index].begin());
  }
  return palette;
}

}  // namespace

void read_gif(std::string_view file, Canvas& canvas) {
  int error = D_GIF_ERR_READ_FAILED;  // which not every failure sets
  const auto close = [](GifFileType* opened) { DGifCloseFile(opened, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&file, take_gif_bytes, &error));
  if (!gif) fail_gif(error);
  const int transparent = find_first_frame(*gif);
  const GifImageDesc& frame = gif->Image;
  const Size size{static_cast<std::uint32_t>(std::max(gif->SWidth, frame.Left + frame.Width)),
                  static_cast<std::uint32_t>(std::max(gif->SHeight, frame.Top + frame.Height))};
  canvas.begin(size, {});
  if (frame.Width == 0 || frame.Height == 0) fail_to_decode("GIF image", "its frame is empty");

  std::vector<GifPixelType> indices(std::size_t{size.width} * size.height,
                                    std::max(transparent, 0));
  const auto read_rows = [&](int first, int step) {
    for (int y = first; y < frame.Height; y += step) {
      const std::size_t at = static_cast<std::size_t>(frame.Top + y) * size.width + frame.Left;
      check_gif(*gif, DGifGetLine(gif.get(), &indices[at], frame.Width));
    }
  };
  if (frame.Interlace) {
    for (const auto& [first, step] : {std::pair{0, 8}, {4, 8}, {2, 4}, {1, 2}})
      read_rows(first, step);
  } else {
    read_rows(0, 1);
  }

  const Palette palette = gif_palette(*gif, transparent, canvas);
  std::vector<std::uint8_t> row(size.width * kRgb);
  for (std::size_t y = 0; y < size.height; ++y) {
    for (std::size_t x = 0; x < size.width; ++x)
      std::ranges::copy(palette[indices[y * size.width + x]], &row[x * kRgb]);
    canvas.add_row(row);
  }
}

}  // namespace larder::gateway::media
