#include "services/gateway/media/formats.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <new>

#include "services/gateway/media/bounds.h"

namespace larder::gateway::media {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view name;
  std::size_t offset;
  std::string_view bytes;
};

// The first that matches counts. Most are here only so that a refusal can name them.
constexpr auto kSignatures = std::to_array<Signature>({
    {"JPEG", 0, "\xFF\xD8\xFF"},
    {"PNG", 0, "\x89PNG\r\n\x1A\n"},
    {"GIF", 0, "GIF87a"},
    {"GIF", 0, "GIF89a"},
    {"FLAC", 0, "fLaC"},
    {"Ogg", 0, "OggS"},
    {"AVIF", 4, "ftypavi"},
    {"HEIC", 4, "ftyphe"},
    {"HEIC", 4, "ftypmif1"},
    {"MP4 or M4A", 4, "ftyp"},
    {"WebM", 0, "\x1A\x45\xDF\xA3"},
    {"AIFF", 8, "AIF"},
    {"AMR", 0, "#!AMR"},
    {"BMP", 0, "BM"},
    {"TIFF", 0, "II*\0"sv},
    {"TIFF", 0, "MM\0*"sv},
    {"JPEG XL", 0, "\xFF\x0A"},
    {"JPEG XL", 4, "JXL "},
    {"PDF", 0, "%PDF"},
});

bool has_at(std::string_view file, std::size_t offset, std::string_view bytes) {
  return offset <= file.size() && file.substr(offset).starts_with(bytes);
}

// Empty if it is not known.
std::string_view format_name(std::string_view file) {
  if (has_at(file, 0, "RIFF") && has_at(file, 8, "WEBP")) return "WebP";
  if ((has_at(file, 0, "RIFF") || has_at(file, 0, "RIFX") || has_at(file, 0, "RF64")) &&
      has_at(file, 8, "WAVE")) {
    return "WAV";
  }
  for (const Signature& signature : kSignatures)
    if (has_at(file, signature.offset, signature.bytes)) return signature.name;
  // An MPEG frame starts with 11 set bits, two for its version, and two for its layer.
  if (file.size() >= 2 && file[0] == '\xFF' && (file[1] & 0xE0) == 0xE0)
    return (file[1] & 0x06) == 0 ? "AAC" : "MP3";
  return file.substr(0, 1024).find("<svg") != std::string_view::npos ? "SVG" : "";
}

[[noreturn]] void refuse_format(std::string_view subject, std::string_view name,
                                std::string_view accepted) {
  if (name.empty()) base::fail<BadFile>("the {} is in no known format; send {}", subject, accepted);
  base::fail<BadFile>("the {} is {}, which is not accepted; send {}", subject, name, accepted);
}

// A tag's header ends with its length, in four bytes of 7 bits. Some writers pad past that.
std::string_view without_id3(std::string_view file) {
  constexpr std::size_t kHeaderBytes = 10;
  constexpr char kHasFooter = 0x10;
  while (file.size() >= kHeaderBytes && file.starts_with("ID3")) {
    std::size_t length = 0;
    for (const char byte : file.substr(6, 4)) length = length << 7 | (byte & 0x7F);
    length += (file[5] & kHasFooter) != 0 ? 2 * kHeaderBytes : kHeaderBytes;
    file.remove_prefix(std::min(file.find_first_not_of('\0', length), file.size()));
  }
  return file;
}

}  // namespace

ImageFormat image_format(std::string_view file) {
  const std::string_view name = format_name(file);
  if (name == "JPEG") return ImageFormat::kJpeg;
  if (name == "PNG") return ImageFormat::kPng;
  if (name == "WebP") return ImageFormat::kWebp;
  if (name == "GIF") return ImageFormat::kGif;
  refuse_format("image", name, "JPEG, PNG, WebP or GIF");
}

std::string_view accepted_sound(std::string_view file) {
  file = without_id3(file);
  const std::string_view name = format_name(file);
  if (name == "WAV" || name == "FLAC" || name == "MP3" || name == "Ogg") return file;
  refuse_format("sound", name, "WAV, FLAC, MP3 or Ogg");
}

std::string_view further_mp3(std::string_view rest) {
  constexpr std::size_t kClosingTagBytes = 128;
  if (rest.starts_with("TAG")) rest.remove_prefix(std::min(kClosingTagBytes, rest.size()));
  rest = without_id3(rest);
  return format_name(rest) == "MP3" ? rest : std::string_view();
}

void fail_to_decode(std::string_view subject, std::string_view cause) {
  if (errno == ENOMEM) throw std::bad_alloc();
  base::fail<BadFile>("the {} cannot be decoded: {}", subject, cause);
}

}  // namespace larder::gateway::media
