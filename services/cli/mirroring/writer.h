// Writes a partial mirror: the chosen parts of a model's files, copied into another folder.
#pragma once

#include "shared/mirror/partial.h"

namespace larder::cli {

// Makes the folder hold `wanted` and no more, keeping what it has of that. Whenever this ends, the
// folder is a valid mirror, from which the next call goes on. Returns the bytes that it copied.
std::uint64_t update_mirror(const std::filesystem::path& folder, const families::Model& model,
                            const mirror::Index& wanted);

}  // namespace larder::cli
