#include "services/cli/hub/holdings.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "services/cli/hub/cache.h"
#include "services/cli/hub/environment.h"
#include "services/cli/hub/file_choice.h"
#include "shared/base/spelling.h"
#include "shared/checkpoint/projectors.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;
using HoldingKind = Holding::Kind;

bool is_unfinished(const fs::path& blob) { return blob.extension() == ".incomplete"; }

// One repository's files, by their paths in it, over all its revisions.
class Survey {
 public:
  Survey(const RepoCache& cache, const fs::path& folder) : blobs_(find_entries(folder / "blobs")) {
    const fs::path snapshots = folder / "snapshots";
    Paths unlinked = blobs_;
    for (const fs::path& entry : find_entries(snapshots)) {
      const std::string inside = entry.lexically_relative(snapshots);
      const std::string file = inside.substr(inside.find('/') + 1);
      files_[file].insert(entry);
      std::error_code is_broken;
      const std::uint64_t bytes = fs::file_size(entry, is_broken);
      sizes_[file] = is_broken ? 0 : bytes;
      if (const fs::path blob = link_target(entry); blobs_.contains(blob)) {
        files_[file].insert(blob);
        unlinked.erase(blob);
      }
    }
    for (const Listing& listing : cache.listings()) {
      for (const auto& [file, blob] : listing) {
        sizes_[file] = blob.bytes;
        for (const fs::path& path : unlinked) {
          if (!blob.hash.empty() && path.filename().string().starts_with(blob.hash))
            files_[file].insert(path);
        }
      }
    }
  }

  std::vector<Holding> ggufs(const std::string& repo,
                             const std::vector<CachedModel>& models) const {
    std::set<std::string> names;
    for (const CachedModel& model : models) names.insert(base::lower_case(model.name));
    std::vector<Holding> holdings;
    for (const checkpoint::GgufEntry& entry : checkpoint::find_ggufs(sizes_)) {
      Holding holding{.kind = kind_of(entry.role), .stem = entry.stem};
      for (const auto& [file, paths] : files_) {
        if (is_gguf(file) && stem_of(file) == entry.stem)
          holding.files.insert(paths.begin(), paths.end());
      }
      if (holding.files.empty()) continue;
      const auto model = std::ranges::find(
          models, entry.stem, [](const CachedModel& each) { return stem_of(each.entry); });
      if (model != models.end()) {
        holding.name = model->name;
        holding.kind = HoldingKind::kModel;
        holding.model = model->path;
      } else {
        for (const std::string& tag : tags_of(entry, sizes_)) {
          holding.name = fmt::format("{}:{}", repo, tag);
          if (names.insert(base::lower_case(holding.name)).second) break;
        }
      }
      if (holding.kind == HoldingKind::kModel || holding.kind == HoldingKind::kUnfinished) {
        for (const auto& projector : checkpoint::find_projectors(sizes_, entry.path))
          holding.projectors.insert(stem_of(projector.path));
      }
      holdings.push_back(std::move(holding));
    }
    return holdings;
  }

  // With `is_all`, the whole repository. Otherwise its files that are not GGUF.
  Holding rest(const std::string& repo, bool is_all) const {
    Holding holding{.name = repo, .files = is_all ? blobs_ : Paths()};
    for (const auto& [file, paths] : files_) {
      if (is_all || !is_gguf(file)) holding.files.insert(paths.begin(), paths.end());
    }
    if (std::ranges::any_of(holding.files, is_unfinished)) holding.kind = HoldingKind::kUnfinished;
    return holding;
  }

  bool has_other_weights() const {
    return std::ranges::any_of(files_, [](const auto& file) {
      const std::string ending = base::lower_case(fs::path(file.first).extension().string());
      return ending == ".safetensors" || ending == ".bin" || ending == ".pt" || ending == ".onnx";
    });
  }

 private:
  static bool is_gguf(const std::string& file) { return base::lower_case(file).ends_with(".gguf"); }

  // Of an entry that is no whole model.
  static HoldingKind kind_of(checkpoint::GgufRole role) {
    if (role == checkpoint::GgufRole::kProjector) return HoldingKind::kProjector;
    return role == checkpoint::GgufRole::kModel ? HoldingKind::kUnfinished : HoldingKind::kOther;
  }

  Paths blobs_;
  std::map<std::string, Paths> files_;
  checkpoint::FileSizes sizes_;  // of what only the hub has too, by which tags are chosen
};

}  // namespace

void Holding::measure() {
  std::set<std::pair<dev_t, ino_t>> counted;
  for (const fs::path& path : files) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    if (counted.emplace(status.st_dev, status.st_ino).second) bytes += status.st_size;
    modified_s = std::max<std::int64_t>(modified_s, status.st_mtime);
  }
}

Paths find_entries(const fs::path& folder) {
  Paths entries;
  if (!fs::is_directory(folder)) return entries;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_symlink() || !entry.is_directory()) entries.insert(entry);
  }
  return entries;
}

fs::path link_target(const fs::path& path) {
  std::error_code error;
  const fs::path target = path.parent_path() / fs::read_symlink(path, error);
  if (error) return {};
  const fs::path folder = fs::canonical(target.parent_path(), error);
  return error ? fs::path() : folder / target.filename();
}

RepoHoldings find_holdings(const std::string& repo) {
  const RepoCache cache(hub_cache_folder(), {.repo = repo});
  RepoHoldings found{repo, fs::canonical(cache.folder())};
  const Survey survey(cache, found.folder);
  const std::vector<CachedModel> models = cache.models();
  found.holdings = survey.ggufs(repo, models);
  const bool is_all = std::ranges::all_of(
      found.holdings, [](const Holding& each) { return each.kind == HoldingKind::kProjector; });
  const auto folder = std::ranges::find(models, "", &CachedModel::entry);
  if (is_all || folder != models.end() || survey.has_other_weights()) {
    Holding& rest = found.holdings.emplace_back(survey.rest(repo, is_all));
    if (folder != models.end()) {
      rest.kind = HoldingKind::kModel;
      rest.model = folder->path;
    }
  }
  // A model behind a linked folder has no file here.
  for (const CachedModel& model : models) {
    if (std::ranges::count(found.holdings, model.name, &Holding::name) > 0) continue;
    found.holdings.push_back({model.name, HoldingKind::kModel, model.path, stem_of(model.entry)});
  }
  for (Holding& holding : found.holdings) holding.measure();
  return found;
}

}  // namespace larder::cli
