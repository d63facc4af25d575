// Writes that finish or throw: into an open file, or in place of a whole one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "shared/base/descriptor.h"

namespace larder::base {

// All of `data`, or an Error that names `path`.
void write_at(const Descriptor& file, const std::filesystem::path& path, std::uint64_t offset,
              std::string_view data);

enum class Readers { kOwner, kAll };

// The old file or the new one is there whenever this ends, by a power cut too.
void replace_file(const std::filesystem::path& path, std::string_view data, Readers readers);

}  // namespace larder::base
