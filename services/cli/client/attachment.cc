#include "services/cli/client/attachment.h"

#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "shared/base/error.h"
#include "shared/base/read_file.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

constexpr std::uint64_t kMostFileBytes = 64 * base::kMiB;

struct Signature {
  Medium medium;
  std::string_view format;
  std::size_t offset;
  std::string_view bytes;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {Medium::kImage, "jpeg", 0, "\xff\xd8\xff"},
    {Medium::kImage, "png", 0, "\x89PNG"},
    {Medium::kImage, "webp", 8, "WEBP"},
    {Medium::kImage, "gif", 0, "GIF8"},
    {Medium::kSound, "wav", 8, "WAVE"},
    {Medium::kSound, "flac", 0, "fLaC"},
    {Medium::kSound, "ogg", 0, "OggS"},
    {Medium::kSound, "mp3", 0, "ID3"},
    // With no tag, a frame of MPEG-1, 2 or 2.5 comes first, without or with a checksum.
    {Medium::kSound, "mp3", 0, "\xff\xfb"},
    {Medium::kSound, "mp3", 0, "\xff\xfa"},
    {Medium::kSound, "mp3", 0, "\xff\xf3"},
    {Medium::kSound, "mp3", 0, "\xff\xf2"},
    {Medium::kSound, "mp3", 0, "\xff\xe3"},
    {Medium::kSound, "mp3", 0, "\xff\xe2"},
});

std::string_view format_of(Medium medium, std::string_view file, const std::string& name) {
  const auto* found = std::ranges::find_if(kSignatures, [&](const Signature& signature) {
    return file.substr(std::min(signature.offset, file.size())).starts_with(signature.bytes);
  });
  if (found == kSignatures.end()) {
    base::fail("{} is not {}", name,
               medium == Medium::kImage ? "a JPEG, PNG, WebP or GIF image"
                                        : "a WAV, FLAC, MP3 or Ogg sound");
  }
  if (found->medium != medium) {
    base::fail("{} is {}", name,
               medium == Medium::kImage ? "a sound; use --audio, or /audio in a chat"
                                        : "an image; use --image, or /image in a chat");
  }
  return found->format;
}

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');  // OpenSSL ends it with a zero
  text.resize(::EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                                reinterpret_cast<const unsigned char*>(bytes.data()),
                                static_cast<int>(bytes.size())));
  return text;
}

}  // namespace

std::string_view noun_of(Medium medium) { return medium == Medium::kImage ? "image" : "sound"; }

Attachment read_attachment(Medium medium, const std::string& path) {
  if (path.starts_with("http://") || path.starts_with("https://")) {
    base::fail("{} is a web address; download the {} first", path, noun_of(medium));
  }
  const bool is_piped = path == "-";
  if (is_piped && ::isatty(STDIN_FILENO) != 0) {
    base::fail("- stands for standard input, and no {} is piped to it", noun_of(medium));
  }
  const std::string name = is_piped ? "standard input" : path;
  const std::string file = is_piped ? base::read_descriptor(STDIN_FILENO, name, kMostFileBytes)
                                    : base::read_file(path, kMostFileBytes);
  if (file.empty()) base::fail("{} is empty", name);
  return {medium, std::string(format_of(medium, file, name)), to_base64(file), name};
}

}  // namespace larder::cli
