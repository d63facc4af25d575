// A routing trace, as JSON Lines: {"layers": L, "experts": E}, then one line a token that holds a
// list of expert ids for each layer.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace larder::policy {

inline constexpr std::uint64_t kMaxTraceBytes = std::uint64_t{1} << 30;

struct Trace {
  std::uint32_t layers = 0;
  std::uint32_t experts = 0;  // in each layer
  // For each token and then each layer, distinct ids within the layer, ascending.
  std::vector<std::vector<std::uint32_t>> routed;
};

// Throws an Error that names the line.
Trace read_trace(const std::filesystem::path& path);

}  // namespace larder::policy
