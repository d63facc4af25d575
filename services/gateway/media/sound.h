// Decodes a sound, mixes it to one channel and resamples it, as transformers' load_audio() does, a
// piece at a time. Only the decoder's child process may call this on a stranger's file.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "shared/media/recipe.h"

namespace larder::gateway::media {

// [frames][bands], and not empty. Throws BadFile.
std::vector<std::uint8_t> read_levels(std::string_view file, const larder::media::Hearing& hearing);

}  // namespace larder::gateway::media
