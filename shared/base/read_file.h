// Reads a whole file into memory, up to a limit. A descriptor that is passed stays the caller's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "shared/base/units.h"

namespace larder::base {

// All of a file, pipe or /proc entry. Throws, naming the path, if it is longer than `max_bytes`.
std::string read_file(const std::filesystem::path& path, std::uint64_t max_bytes = 256 * kMiB);
std::string read_descriptor(int descriptor, const std::string& name, std::uint64_t max_bytes);

}  // namespace larder::base
