// Settings from a configuration file.
#pragma once

#include <filesystem>

#include "shared/base/settings.h"

namespace larder::base {

// Reads a YAML file of `name: value` lines. A name with no value keeps its default. Throws a
// UsageError that names the file and the line.
Settings read_settings_file(const std::filesystem::path& path);

}  // namespace larder::base
