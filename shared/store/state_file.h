// The files in `state-dir`. Each is a header and a payload, little-endian:
//
//   8 bytes  "LARDERST"
//   u32      the format's version, 1
//   u32      the kind
//   u64      the identity of what it was computed from
//   u64      XXH3 of the payload
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace larder::store {

enum class StateKind : std::uint32_t {
  kHeat = 1,
  kPage = 2,
  kSnapshot = 3,
  kConversion = 4,
  kOwner = 5,
  kHeir = 6,
  kTokens = 7
};

inline constexpr std::size_t kStateHeaderBytes = 32;
inline constexpr const char* kUnfinishedExtension = ".unfinished";

// It has a float for each expert of the model's own layers.
std::filesystem::path heat_path(const std::filesystem::path& state_dir, std::uint64_t identity);

// Makes it, and any missing parents, for this user alone. Throws unless it can be written.
void create_state_folder(const std::filesystem::path& folder);

// The file is whole or absent whenever this ends, and only its owner may read it.
void write_state_file(const std::filesystem::path& path, StateKind kind, std::uint64_t identity,
                      std::span<const std::byte> payload);

// False if there is none. One that is damaged or foreign is logged, and gives false too, with
// `payload` spoilt.
bool read_state_file(const std::filesystem::path& path, StateKind kind, std::uint64_t identity,
                     std::span<std::byte> payload);

}  // namespace larder::store
