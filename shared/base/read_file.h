// Reads that finish or throw. A descriptor that is passed stays the caller's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "shared/base/descriptor.h"
#include "shared/base/units.h"

namespace larder::base {

// All of a file, pipe or /proc entry. Throws, naming the path, if it is longer than `max_bytes`.
std::string read_file(const std::filesystem::path& path, std::uint64_t max_bytes = 256 * kMiB);
std::string read_descriptor(int descriptor, const std::string& name, std::uint64_t max_bytes);

// Fills `into`, or throws an Error that names `path`.
void read_at(const Descriptor& file, const std::filesystem::path& path, std::uint64_t offset,
             std::span<char> into);

// The usual soft limit of 1,024 is too few for a model's shards or a gateway's connections.
void raise_descriptor_limit();

}  // namespace larder::base
