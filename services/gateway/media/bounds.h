// What an image or a sound may be, and the error for one that is not.
#pragma once

#include <cstddef>
#include <cstdint>

#include "shared/base/error.h"

namespace larder::gateway::media {

inline constexpr std::size_t kMostFileBytes = std::size_t{64} << 20;
inline constexpr std::uint64_t kMostImagePixels = 67'108'864;  // above a phone's 64 megapixels
inline constexpr std::uint32_t kMostImageSide = 65'535;
inline constexpr std::uint32_t kMostSoundSeconds = 3'600;

// The file is at fault: it is damaged, past a limit, or in a format that is not accepted. The
// message is meant for the client.
class BadFile : public base::Error {
 public:
  using Error::Error;
};

}  // namespace larder::gateway::media
