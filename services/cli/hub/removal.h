// Takes named models out of the hub's cache, which other programs share. It deletes nothing outside
// that, and nothing to which a remaining snapshot links.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "services/cli/hub/holdings.h"

namespace larder::cli {

struct Removal {
  struct Part {
    std::string name;
    std::uint64_t bytes = 0;
    std::string stem;  // of its GGUF files, if it has those
  };

  std::vector<Part> parts;  // the named ones, and the projectors that only they use
  Paths repos;
  Paths files;
  Paths shared_blobs;
  std::uint64_t freed_bytes = 0;
};

// Changes nothing. Throws, with advice, unless each name is wholly that of one holding, and no
// download into its repository is under way.
Removal plan_removal(std::span<const std::string> names);

// Throws before it deletes anything, if these names no longer give `agreed`.
void carry_out_removal(std::span<const std::string> names, const Removal& agreed);

}  // namespace larder::cli
