// The hub's JSON. Hashes and paths become file names, so nothing unsafe gets out of here.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace larder::cli {

inline constexpr std::size_t kSha1Digits = 40;
inline constexpr std::size_t kSha256Digits = 64;

bool is_hex(std::string_view text, std::size_t digits);

struct Blob {
  // The SHA-256 of a large file, or Git's SHA-1 of a small one. Empty if the hub withholds it.
  std::string hash;
  std::uint64_t bytes = 0;
};

using Listing = std::map<std::string, Blob>;  // by path in the repository

// From api/models/REPO/revision/main.
std::string parse_commit(std::string_view text, std::string_view source);

// From one page of api/models/REPO/tree/COMMIT.
Listing parse_listing(std::string_view text, std::string_view source);

// What parse_listing reads. Earlier releases left the hashes out.
std::string print_listing(const Listing& listing);

// The shards that a model.safetensors.index.json names.
std::set<std::string> read_shard_names(const std::filesystem::path& index);

}  // namespace larder::cli
