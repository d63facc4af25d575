// The store in which huggingface_hub keeps one copy of a file for several repositories:
//   blobs/XX/HASH        the contents, to which each repository's blob is a link
//   blobs/XX/HASH.refs   those links, a line for each, from the cache's folder; some may have gone
//   blobs/XX/HASH.lock   flocked by whoever adds a link or removes the contents
#pragma once

#include <filesystem>

#include "services/cli/hub/holdings.h"

namespace larder::cli {

// Whether `path` is in that store, and only the links in `going` still lead to it. Both paths are
// real. In any doubt it is false.
bool is_spare_shared_blob(const std::filesystem::path& cache, const std::filesystem::path& path,
                          const Paths& going);

// Unless a link to it has been made meanwhile.
void remove_shared_blob(const std::filesystem::path& cache, const std::filesystem::path& path);

}  // namespace larder::cli
