#include "services/gateway/media/orientation.h"

#include <libexif/exif-data.h>

#include <memory>
#include <new>
#include <optional>
#include <string>

namespace larder::gateway::media {
namespace {

std::optional<unsigned> exif_orientation(std::string_view exif) {
  while (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  if (exif.empty()) return std::nullopt;
  const std::string prefixed = std::string(kExifPrefix).append(exif);
  // This also converts the tag to a short, if it was written as another integer.
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(prefixed.data()),
                              prefixed.size()),
      exif_data_unref);
  if (!data) throw std::bad_alloc();
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort))
    return std::nullopt;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

unsigned xmp_orientation(std::string_view xmp) {
  for (const std::string_view start : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const std::size_t at = xmp.find(start);
    if (at != std::string_view::npos && at + start.size() < xmp.size())
      return xmp[at + start.size()] - '0';
  }
  return 1;
}

}  // namespace

Orientation read_orientation(std::string_view exif, std::string_view xmp) {
  const unsigned tag = exif_orientation(exif).value_or(xmp_orientation(xmp));
  if (tag > 8) return {};
  return {.reverses_x = tag == 2 || tag == 3 || tag == 7 || tag == 8,
          .reverses_y = tag == 3 || tag == 4 || tag == 6 || tag == 7,
          .transposes = tag >= 5};
}

}  // namespace larder::gateway::media
