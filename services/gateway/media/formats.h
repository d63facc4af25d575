// Tells a file's format from its first bytes, so that only an accepted format's library sees it.
#pragma once

#include <cstdint>
#include <string_view>

namespace larder::gateway::media {

enum class ImageFormat : std::uint8_t { kJpeg, kPng, kWebp, kGif };

// Throws BadFile for any other.
ImageFormat image_format(std::string_view file);

// A WAV, FLAC, MP3 or Ogg file without its ID3 tags, behind which libsndfile would take any of its
// formats. Throws BadFile for any other.
std::string_view accepted_sound(std::string_view file);

// What follows the tags at the front of `rest`, if that is MP3. Otherwise empty.
std::string_view further_mp3(std::string_view rest);

// For a library's failure on a `subject` such as "JPEG image". Not every library tells a failed
// allocation from damage, so this throws std::bad_alloc if errno does, and BadFile otherwise.
[[noreturn]] void fail_to_decode(std::string_view subject, std::string_view cause);

inline constexpr const char* kCutShort = "the file is cut short";

}  // namespace larder::gateway::media
