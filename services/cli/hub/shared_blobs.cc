#include "services/cli/hub/shared_blobs.h"

#include <algorithm>

#include "shared/base/error.h"
#include "shared/base/file_lock.h"
#include "shared/base/read_file.h"
#include "shared/base/spelling.h"

namespace larder::cli {

namespace fs = std::filesystem;

bool is_spare_shared_blob(const fs::path& cache, const fs::path& path, const Paths& going) try {
  const fs::path store = cache / "blobs";
  if (path.parent_path().parent_path() != store || !fs::is_regular_file(fs::symlink_status(path)) ||
      base::read_file(store / ".huggingface-shared-blobs") != "1\n") {
    return false;
  }
  const std::string links = base::read_file(path.string() + ".refs");
  return std::ranges::none_of(base::split(links, "\n"), [&](std::string_view link) {
    return !going.contains(cache / link) && link_target(cache / link) == path;
  });
} catch (const std::exception&) {
  return false;
}

void remove_shared_blob(const fs::path& cache, const fs::path& path) {
  const auto lock = base::FileLock::wait_for(path.string() + ".lock");
  if (!is_spare_shared_blob(cache, path, {})) return;
  fs::remove(path);
  fs::remove(path.string() + ".refs");
}

}  // namespace larder::cli
