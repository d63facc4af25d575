#include "services/cli/hub/cache.h"

#include <algorithm>
#include <fstream>
#include <functional>
#include <random>
#include <vector>

#include "services/cli/hub/file_choice.h"
#include "shared/base/read_file.h"
#include "shared/base/spelling.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

// A link whose blob is gone is left out.
checkpoint::FileSizes files_in(const fs::path& snapshot) {
  checkpoint::FileSizes files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot)) {
    if (entry.is_regular_file())
      files[entry.path().lexically_relative(snapshot)] = entry.file_size();
  }
  return files;
}

std::optional<fs::path> find_in_snapshot(const HubName& name, const fs::path& snapshot) {
  try {
    const auto locate = [&](const std::string& file) { return snapshot / file; };
    const std::string entry = choose_files(name, files_in(snapshot), locate).entry;
    return entry.empty() ? snapshot : snapshot / entry;
  } catch (const NoSuchModel&) {
    return std::nullopt;
  }
}

// A name from which to rename, so that readers see the old file or the new one.
fs::path scratch_name(const fs::path& folder) {
  return folder / fmt::format("{:08x}.tmp", std::random_device()());
}

}  // namespace

RepoCache::RepoCache(fs::path cache, HubName name)
    : name_(std::move(name)), folder_(std::move(cache)) {
  std::string flat = name_.repo;
  folder_ /= "models--" + flat.replace(flat.find('/'), 1, "--");
  std::error_code error;
  if (fs::exists(folder_, error)) return;
  const std::string wanted = base::lower_case(folder_.filename().string());
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_.parent_path(), error)) {
    if (base::lower_case(entry.path().filename().string()) == wanted) folder_ = entry.path();
  }
}

fs::path RepoCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

std::optional<fs::path> RepoCache::find_model() const {
  if (!fs::is_directory(folder_ / "snapshots")) return std::nullopt;
  const fs::path reference = folder_ / "refs/main";
  const std::string main(base::trim(fs::exists(reference) ? base::read_file(reference) : ""));
  std::vector<std::pair<fs::file_time_type, fs::path>> snapshots;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "snapshots")) {
    if (!entry.is_directory()) continue;
    const bool is_main = entry.path().filename() == main;
    snapshots.emplace_back(is_main ? fs::file_time_type::max() : entry.last_write_time(), entry);
  }
  std::ranges::sort(snapshots, std::greater());
  for (const auto& [time, folder] : snapshots) {
    if (auto model = find_in_snapshot(name_, folder)) return model;
  }
  return std::nullopt;
}

std::string RepoCache::list_models() const {
  checkpoint::FileSizes files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "snapshots", error)) {
    if (entry.is_directory()) files.merge(files_in(entry));
  }
  const std::vector<checkpoint::GgufEntry> entries = checkpoint::find_ggufs(files);
  if (entries.empty()) return "";
  return fmt::format("\nThe cache has these, as {}:TAG{}", name_.repo, list_tags(entries, files));
}

bool RepoCache::has(const Blob& blob) const {
  std::error_code error;
  return fs::file_size(blobs() / blob.hash, error) == blob.bytes;
}

std::optional<base::FileLock> RepoCache::try_lock_blob(const std::string& hash) const {
  const fs::path locks = folder_.parent_path() / ".locks" / folder_.filename();
  fs::create_directories(locks);
  return base::FileLock::try_take(locks / (hash + ".lock"));
}

void RepoCache::link(const std::string& commit, const std::string& file,
                     const std::string& hash) const {
  const fs::path path = snapshot(commit) / file;
  fs::create_directories(path.parent_path());
  const fs::path scratch = scratch_name(folder_);
  fs::create_symlink((blobs() / hash).lexically_relative(path.parent_path()), scratch);
  fs::rename(scratch, path);
}

void RepoCache::set_main(const std::string& commit) const {
  fs::create_directories(folder_ / "refs");
  const fs::path scratch = scratch_name(folder_);
  if (!(std::ofstream(scratch) << commit << std::flush)) {
    base::fail_errno("cannot write {}", scratch.string());
  }
  fs::rename(scratch, folder_ / "refs/main");
}

}  // namespace larder::cli
