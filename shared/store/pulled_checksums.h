// The checksums that `larder pull` takes of a file while it checks the hub's hash. Those of
// blobs/HASH in a hub cache are in larder/HASH.checksums, as little-endian 64-bit words: the text
// "LARDERC1", an offset, a length and a checksum for each range, and the checksum of all that.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

#include "shared/store/checksums.h"

namespace larder::store {

struct PulledChecksum {
  std::uint64_t offset;
  std::uint64_t bytes;
  std::uint64_t sum;
};

// Empty unless the file is such a blob, or a link to one.
std::optional<std::filesystem::path> pulled_checksums_path(const std::filesystem::path& file);

void write_pulled_checksums(const std::filesystem::path& path,
                            std::span<const PulledChecksum> checksums);

// Sets those that a pull has left for these files. A damaged list is logged and passed over.
void take_pulled_checksums(std::span<const checkpoint::File> files, const Checksums& table);

}  // namespace larder::store
