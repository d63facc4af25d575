// The coding agents that `larder launch` knows, and what each must be told. A new one is a function
// and a row in agents.cc.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "services/cli/launching/recipe.h"

namespace larder::cli {

struct Endpoint {
  std::string url;      // without "/v1" or a last slash
  std::string api_key;  // never empty, since agents refuse to start without one
  std::string model;
  std::uint32_t context = 0;
  bool takes_images = false;
};

struct Agent {
  std::string_view name;  // of its program too
  std::string_view how_to_install;
  std::uint32_t working_context;  // below this, its own prompt and reserve leave little room
  Recipe (*recipe)(const Endpoint&);
};

std::span<const Agent> agents();

}  // namespace larder::cli
