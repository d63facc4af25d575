// A model's name on the hub, as a user writes it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace larder::cli {

// "org/repo", or "org/repo:Q4_K_M" for one quantization in a repository of GGUF files.
struct HubName {
  std::string repo;
  std::string quantization;
};

// Empty if the hub would not allow such a name.
std::optional<HubName> parse_hub_name(std::string_view text);

}  // namespace larder::cli
