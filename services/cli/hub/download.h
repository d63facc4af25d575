// Brings a repository's files into the cache: several files and several ranges of each at a time,
// under one progress bar.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "services/cli/hub/cache.h"
#include "services/cli/hub/remote_repo.h"

namespace larder::cli {

struct WantedFile {
  std::string file;
  std::filesystem::path
      copy;  // of a small file that was read already; it is checked like any other
};

// Leaves each file's verified blob in the cache, and the listing. If it throws, what has arrived
// stays, and a later call goes on from there.
void download(RemoteRepo& remote, const RepoCache& cache, std::span<const WantedFile> files);

}  // namespace larder::cli
