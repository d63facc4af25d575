#include "services/cli/hub/hub.h"

#include <algorithm>

#include "services/cli/hub/cache.h"
#include "services/cli/hub/environment.h"
#include "services/cli/hub/file_choice.h"
#include "services/cli/hub/partial_blob.h"
#include "services/cli/hub/remote_repo.h"
#include "services/cli/terminal/output.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

std::uint64_t size_or_zero(const fs::path& path) {
  std::error_code error;
  const std::uint64_t bytes = fs::file_size(path, error);
  return error ? 0 : bytes;
}

const Blob& blob_of(const RemoteRepo& remote, const std::string& file) {
  const Blob& blob = remote.listing().at(file);
  if (blob.hash.empty()) {
    base::fail("the hub gives no valid hash for {}; a gated model needs HF_TOKEN", file);
  }
  return blob;
}

bool is_cached(const RepoCache& cache, const Blob& blob) {
  const fs::path path = cache.blobs() / blob.hash;
  return fs::exists(path) && fs::file_size(path) == blob.bytes;
}

std::uint64_t missing_bytes(const RepoCache& cache, const Blob& blob) {
  if (is_cached(cache, blob)) return 0;
  return blob.bytes - std::min(blob.bytes, size_or_zero(PartialBlob::path_of(cache.blobs(), blob)));
}

void require_space(fs::path folder, std::uint64_t bytes) {
  while (!fs::exists(folder)) folder = folder.parent_path();
  const std::uint64_t available = fs::space(folder).available;
  if (bytes > available) {
    base::fail("the download needs {} but {} has {} free; HF_HOME can name another disk",
               base::format_bytes(bytes), folder.string(), base::format_bytes(available));
  }
}

fs::path pull_file(const RemoteRepo& remote, const RepoCache& cache, const std::string& file) {
  const Blob& blob = blob_of(remote, file);
  const base::FileLock lock = cache.lock_blob(blob.hash);
  if (!is_cached(cache, blob)) {
    fs::create_directories(cache.blobs());
    remote.download(file, cache.blobs());
  }
  return cache.link(remote.commit(), file, blob.hash);
}

}  // namespace

fs::path pull_model(const HubName& name) {
  const RepoCache cache(hub_cache_folder(), name);
  if (hub_is_offline()) {
    if (const auto model = cache.find_model()) return *model;
    base::fail("{} is not in {}, and HF_HUB_OFFLINE is set", name.repo,
               hub_cache_folder().string());
  }

  const RemoteRepo remote(name.repo);
  std::set<std::string> files;
  for (const auto& entry : remote.listing()) files.insert(entry.first);
  const auto pull = [&](const std::string& file) { return pull_file(remote, cache, file); };
  const FileChoice choice = choose_files(name, files, pull);

  std::uint64_t bytes = 0;
  for (const std::string& file : choice.files) bytes += missing_bytes(cache, blob_of(remote, file));
  require_space(cache.blobs(), bytes);
  if (bytes > 0)
    print_note(fmt::format("Downloading {} ({})", name.repo, base::format_bytes(bytes)));
  for (const std::string& file : choice.files) pull(file);

  cache.set_main(remote.commit());
  const fs::path snapshot = cache.snapshot(remote.commit());
  return choice.entry.empty() ? snapshot : snapshot / choice.entry;
}

std::optional<fs::path> find_local_model(const std::string& model) {
  // Links stay: in the hub's cache they carry the names by which shards find each other.
  if (fs::exists(model)) return fs::absolute(model);
  const std::optional<HubName> name = parse_hub_name(model);
  if (!name || model.ends_with(".gguf")) base::fail("{}: no such file or folder", model);
  return RepoCache(hub_cache_folder(), *name).find_model();
}

fs::path resolve_model(const std::string& model) {
  if (const auto local = find_local_model(model)) return *local;
  try {
    return pull_model(parse_hub_name(model).value());
  } catch (const base::Error& error) {
    base::fail("{} is no file or folder here, and as a hub name: {}", model, error.what());
  }
}

}  // namespace larder::cli
