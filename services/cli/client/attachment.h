// An image or a sound that goes with a message. Only its first bytes are looked at here: the
// gateway decodes it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace larder::cli {

enum class Medium : std::uint8_t { kImage, kSound };

struct Attachment {
  Medium medium = Medium::kImage;
  std::string format;  // such as "jpeg" or "wav"
  std::string base64;
  std::string name;  // for notes; it is neither sent nor saved
};

// "image" or "sound"
std::string_view noun_of(Medium medium);

// The path "-" is standard input. Throws an Error that names the file if it cannot be read, or is
// empty, too large or of a format that no gateway takes.
Attachment read_attachment(Medium medium, const std::string& path);

}  // namespace larder::cli
