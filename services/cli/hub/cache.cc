#include "services/cli/hub/cache.h"

#include <algorithm>
#include <fstream>
#include <functional>
#include <random>
#include <vector>

#include "services/cli/hub/file_choice.h"
#include "services/cli/terminal/output.h"
#include "shared/base/read_file.h"
#include "shared/base/spelling.h"
#include "shared/base/write_file.h"
#include "shared/checkpoint/checkpoint.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRepoPrefix = "models--";

// A link whose blob is gone is left out.
checkpoint::FileSizes files_in(const fs::path& snapshot) {
  checkpoint::FileSizes files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot)) {
    if (entry.is_regular_file())
      files[entry.path().lexically_relative(snapshot)] = entry.file_size();
  }
  return files;
}

// Empty if it is missing or damaged.
std::optional<Listing> try_listing(const fs::path& path) try {
  return parse_listing(base::read_file(path), path.string());
} catch (const base::Error&) {
  return std::nullopt;
}

std::optional<checkpoint::FileSizes> read_listing(const fs::path& path) {
  const std::optional<Listing> listing = try_listing(path);
  if (!listing) return std::nullopt;
  checkpoint::FileSizes files;
  for (const auto& [file, blob] : *listing) files[file] = blob.bytes;
  return files;
}

// The FileChoice::entry that `name` means among `files`, if the snapshot has all that it needs.
std::optional<std::string> find_entry(const HubName& name, const checkpoint::FileSizes& files,
                                      const fs::path& snapshot) try {
  const auto locate = [&](const std::string& file) {
    if (!fs::is_regular_file(snapshot / file)) base::fail<NoSuchModel>("{} is not cached", file);
    return snapshot / file;
  };
  const FileChoice choice = choose_files(name, files, locate);
  for (const std::string& file : choice.files) locate(file);
  return choice.entry;
} catch (const NoSuchModel&) {
  return std::nullopt;
}

bool opens(const fs::path& path) try {
  checkpoint::open(path);
  return true;
} catch (const base::Error&) {
  return false;
}

std::optional<std::string> find_among_cached(const HubName& name, const fs::path& snapshot) {
  std::optional<std::string> entry = find_entry(name, files_in(snapshot), snapshot);
  // A draft head may be here without the model whose size would give it away.
  if (entry && checkpoint::may_be_sidecar(*entry) && !opens(snapshot / *entry)) return std::nullopt;
  return entry;
}

// A name from which to rename, so that readers see the old file or the new one.
fs::path scratch_name(const fs::path& folder) {
  return folder / fmt::format("{:08x}.tmp", std::random_device()());
}

}  // namespace

std::vector<std::string> list_cached_repos(const fs::path& cache) {
  std::vector<std::string> repos;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(cache, error)) {
    std::string name = entry.path().filename();
    if (!name.starts_with(kRepoPrefix) || !entry.is_directory(error)) continue;
    name.erase(0, kRepoPrefix.size());
    if (const std::size_t at = name.find("--"); at != std::string::npos) name.replace(at, 2, "/");
    repos.push_back(std::move(name));
  }
  std::ranges::sort(repos);
  return repos;
}

RepoCache::RepoCache(fs::path cache, HubName name)
    : name_(std::move(name)), folder_(std::move(cache)) {
  std::string flat = name_.repo;
  if (const std::size_t at = flat.find('/'); at != std::string::npos) flat.replace(at, 1, "--");
  folder_ /= fmt::format("{}{}", kRepoPrefix, flat);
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

fs::path RepoCache::listing_path(const std::string& commit) const {
  return folder_ / "larder" / (commit + ".json");
}

std::vector<fs::path> RepoCache::snapshots() const {
  if (!fs::is_directory(folder_ / "snapshots")) return {};
  const fs::path reference = folder_ / "refs/main";
  const std::string main(base::trim(fs::exists(reference) ? base::read_file(reference) : ""));
  std::vector<std::pair<fs::file_time_type, fs::path>> dated;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "snapshots")) {
    if (!entry.is_directory()) continue;
    const bool is_main = entry.path().filename() == main;
    dated.emplace_back(is_main ? fs::file_time_type::max() : entry.last_write_time(), entry);
  }
  std::ranges::sort(dated, std::greater());
  std::vector<fs::path> folders;
  folders.reserve(dated.size());
  for (auto& [time, folder] : dated) folders.push_back(std::move(folder));
  return folders;
}

std::optional<RepoCache::Match> RepoCache::match(const HubName& name, bool can_ask_hub) const {
  std::vector<fs::path> listed;
  for (const fs::path& folder : snapshots()) {
    if (const auto listing = read_listing(listing_path(folder.filename()))) {
      if (const auto entry = find_entry(name, *listing, folder)) return Match{folder, *entry, true};
      listed.push_back(folder);
    } else if (const auto entry = find_among_cached(name, folder)) {
      return Match{folder, *entry};
    }
  }
  if (can_ask_hub) return std::nullopt;
  for (const fs::path& folder : listed) {
    if (const auto entry = find_among_cached(name, folder)) return Match{folder, *entry};
  }
  return std::nullopt;
}

std::optional<fs::path> RepoCache::find_model(bool can_ask_hub) const {
  const std::optional<Match> found = match(name_, can_ask_hub);
  if (!found) return std::nullopt;
  if (!found->is_by_listing && !found->entry.empty()) {
    print_note(
        fmt::format("Using the cached {} of {}, without asking the hub", found->entry, name_.repo));
  }
  return found->path();
}

std::optional<fs::path> RepoCache::peek_model() const {
  const std::optional<Match> found = match(name_, /*can_ask_hub=*/true);
  return found ? std::optional(found->path()) : std::nullopt;
}

std::vector<CachedModel> RepoCache::models() const {
  const auto resolve = [&](const std::string& text) {
    const std::optional<HubName> name = parse_hub_name(text);
    return name ? match(*name, /*can_ask_hub=*/true) : std::nullopt;
  };
  std::vector<CachedModel> models;
  if (const auto found = resolve(name_.repo); found && found->entry.empty())
    models.push_back({name_.repo, found->path(), ""});
  for (const fs::path& folder : snapshots()) {
    const checkpoint::FileSizes cached = files_in(folder);
    const checkpoint::FileSizes all =
        read_listing(listing_path(folder.filename())).value_or(cached);
    for (const checkpoint::GgufEntry& entry : checkpoint::find_ggufs(all)) {
      if (entry.role != checkpoint::GgufRole::kModel || !cached.contains(entry.path)) continue;
      // An older revision of a file that is listed already resolves to the newer one.
      for (const std::string& tag : tags_of(entry, all)) {
        const std::string name = fmt::format("{}:{}", name_.repo, tag);
        const std::optional<Match> found = resolve(name);
        if (!found || found->snapshot != folder || stem_of(found->entry) != entry.stem) continue;
        models.push_back({name, found->path(), found->entry});
        break;
      }
    }
  }
  return models;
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

void RepoCache::save_listing(const std::string& commit, const Listing& listing) const {
  const fs::path path = listing_path(commit);
  fs::create_directories(path.parent_path());
  base::replace_file(path, print_listing(listing), base::Readers::kAll);
}

std::vector<Listing> RepoCache::listings() const {
  std::vector<Listing> listings;
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder_ / "larder", error)) {
    if (auto listing = path.extension() == ".json" ? try_listing(path) : std::nullopt)
      listings.push_back(std::move(*listing));
  }
  return listings;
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
