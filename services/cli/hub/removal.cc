#include "services/cli/hub/removal.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "services/cli/hub/cache.h"
#include "services/cli/hub/environment.h"
#include "services/cli/hub/removal_names.h"
#include "services/cli/hub/shared_blobs.h"
#include "shared/base/error.h"
#include "shared/base/read_file.h"
#include "shared/base/spelling.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinkSteps = 40;  // as in Linux

fs::path locks_of(const fs::path& repo) { return repo.parent_path() / ".locks" / repo.filename(); }

void check_removable(const RepoHoldings& repo) {
  const fs::path named = RepoCache(hub_cache_folder(), {.repo = repo.repo}).folder();
  for (const fs::path& path :
       {named, named / "blobs", named / "snapshots", named / "refs", named / "larder"}) {
    if (!fs::is_symlink(path)) continue;
    base::fail(
        "{} is a link to {}, and Larder deletes nothing outside the cache; remove it yourself",
        path.string(), fs::read_symlink(path).string());
  }
  // A download relies on the blobs that it found there, so any one counts.
  for (const fs::path& lock : find_entries(locks_of(repo.folder))) {
    if (base::FileLock::is_held(lock))
      base::fail("{} is being downloaded; stop that, or let it finish", repo.repo);
  }
}

// `named` has the holdings' names. A projector goes with the last model that might use it.
void add_repo(const RepoHoldings& repo, const std::set<std::string>& named, Removal& removal) {
  check_removable(repo);
  std::set<std::string> freed, needed;
  for (const Holding& holding : repo.holdings) {
    (named.contains(holding.name) ? freed : needed)
        .insert(holding.projectors.begin(), holding.projectors.end());
  }
  for (const Holding& holding : repo.holdings) {
    const bool is_orphan = freed.contains(holding.stem) && !needed.contains(holding.stem);
    if (!named.contains(holding.name) && !is_orphan) continue;
    if (holding.files.empty() && !holding.stem.empty()) {
      base::fail("{} lies behind a link, and Larder deletes nothing outside the cache",
                 holding.model.string());
    }
    removal.parts.push_back({holding.name, holding.bytes, holding.stem});
    removal.files.insert(holding.files.begin(), holding.files.end());
  }
  removal.repos.insert(repo.folder);
}

void refuse_behind(const fs::path& link, const Removal& removal) {
  const std::string folder = fs::canonical(link) / "";
  for (const fs::path& file : removal.files) {
    if (file.native().starts_with(folder))
      base::fail("{} is a link to {}; remove that link first", link.string(), folder);
  }
}

// Two files with the same contents have one blob, and people link repositories to each other.
void spare_linked_files(const fs::path& cache, Removal& removal) {
  Paths linked;
  for (const std::string& repo : list_cached_repos(cache)) {
    const fs::path folder = RepoCache(cache, {.repo = repo}).folder();
    if (!removal.repos.contains(folder) && (::access(folder.c_str(), R_OK | X_OK) != 0 ||
                                            removal.repos.contains(fs::canonical(folder))))
      continue;  // unreadable, or another name for the same folder
    for (fs::path path : find_entries(folder / "snapshots")) {
      if (removal.files.contains(path)) continue;
      if (std::error_code broken; fs::is_directory(path, broken)) refuse_behind(path, removal);
      for (int step = 0; step < kMostLinkSteps && !(path = link_target(path)).empty(); ++step)
        linked.insert(path);
    }
  }
  for (const fs::path& path : linked) removal.files.erase(path);
  for (const fs::path& path : removal.files) {
    const fs::path target = link_target(path);
    if (!linked.contains(target) && is_spare_shared_blob(cache, target, removal.files))
      removal.shared_blobs.insert(target);
  }
}

// Returns whether `folder` is then empty, or missing.
bool remove_empty_folders_in(const fs::path& folder) {
  if (!fs::exists(folder)) return true;
  for (const fs::path& path : Paths(fs::directory_iterator(folder), {})) {
    if (fs::is_directory(fs::symlink_status(path)) && remove_empty_folders_in(path))
      fs::remove(path);
  }
  return fs::is_empty(folder);
}

// huggingface_hub wants a folder of snapshots, and one in it for each reference.
void tidy(const fs::path& repo) {
  const bool has_snapshots = !remove_empty_folders_in(repo / "snapshots");
  if (!has_snapshots && remove_empty_folders_in(repo / "blobs")) {
    // Whatever else lies here is the user's.
    for (const char* own : {"blobs", "snapshots", "refs", "trees", "larder", ".no_exist"})
      fs::remove_all(repo / own);
    if (fs::is_empty(repo) && fs::remove(repo)) return;
  }
  fs::create_directory(repo / "snapshots");
  for (const fs::path& reference : find_entries(repo / "refs")) {
    if (fs::is_symlink(reference)) continue;
    const std::string commit(base::trim(base::read_file(reference)));
    if (std::error_code unknown; !fs::exists(repo / "snapshots" / commit, unknown))
      fs::remove(reference);
  }
}

}  // namespace

Removal plan_removal(std::span<const std::string> names) {
  std::map<std::string, std::set<std::string>> by_repo;
  for (const std::string& name : names) {
    NamedHolding found = find_named_holding(name);
    by_repo[found.repo].insert(std::move(found.name));
  }
  Removal removal;
  for (const auto& [repo, named] : by_repo) add_repo(find_holdings(repo), named, removal);
  spare_linked_files(fs::canonical(hub_cache_folder()), removal);
  for (const fs::path& path : removal.files) {
    if (::access(path.parent_path().c_str(), W_OK) != 0)
      base::fail_errno("cannot delete from {}", path.parent_path().string());
    if (fs::is_regular_file(fs::symlink_status(path))) removal.freed_bytes += fs::file_size(path);
  }
  for (const fs::path& path : removal.shared_blobs) removal.freed_bytes += fs::file_size(path);
  return removal;
}

void carry_out_removal(std::span<const std::string> names, const Removal& agreed) {
  const Removal now = plan_removal(names);
  if (now.files != agreed.files || now.shared_blobs != agreed.shared_blobs)
    base::fail("the cache has changed meanwhile, so nothing was removed; try again");
  const auto is_blob = [&](const fs::path& path) {
    return now.repos.contains(path.parent_path().parent_path()) &&
           path.parent_path().filename() == "blobs";
  };
  // Links go first, so that none dangles if this is stopped.
  for (const fs::path& path : now.files) {
    if (!is_blob(path)) fs::remove(path);
  }
  for (const fs::path& path : now.files) {
    if (!is_blob(path)) continue;
    fs::remove(path);
    fs::remove(path.parent_path().parent_path() / "larder" / (path.filename() += ".checksums"));
  }
  for (const fs::path& repo : now.repos) tidy(repo);
  for (const fs::path& path : now.shared_blobs)
    remove_shared_blob(fs::canonical(hub_cache_folder()), path);
}

}  // namespace larder::cli
