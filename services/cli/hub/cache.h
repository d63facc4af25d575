// One repository in the cache that huggingface_hub keeps:
//   models--ORG--REPO/blobs/HASH               contents, once they are whole and right
//   models--ORG--REPO/snapshots/COMMIT/PATH    a relative link to a blob
//   models--ORG--REPO/refs/main                the commit last fetched
//   models--ORG--REPO/larder/COMMIT.json       Larder's own: all the files that the commit has
//   models--ORG--REPO/larder/HASH.checksums    and the checksums of a blob's weights
//   .locks/models--ORG--REPO/HASH.lock         flocked by whoever writes that blob
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "services/cli/hub/documents.h"
#include "services/cli/hub/hub_name.h"
#include "shared/base/file_lock.h"

namespace larder::cli {

struct CachedModel {
  std::string name;
  std::filesystem::path path;
  std::string entry;  // as in a FileChoice
};

// "org/repo" for each folder of models in the cache, sorted. An old repository has no "org/".
std::vector<std::string> list_cached_repos(const std::filesystem::path& cache);

class RepoCache {
 public:
  // Writes nothing. The hub ignores letter case, so a folder that differs only in that is used.
  RepoCache(std::filesystem::path cache, HubName name);

  // The model's path in a snapshot that has all its files: main's, or else the newest. The name
  // means what it does on the hub, by the snapshot's saved listing. Without one, or if nothing
  // else is found and the hub cannot be asked, it is matched with the cached files, and a note says
  // which was taken.
  std::optional<std::filesystem::path> find_model(bool can_ask_hub) const;

  // The same, with no note and as if the hub could be asked.
  std::optional<std::filesystem::path> peek_model() const;

  // The repository's whole models, whatever tag it was named with. find_model() takes each name to
  // its path. A GGUF model's name always has a tag, so that it stays as others are downloaded.
  std::vector<CachedModel> models() const;

  // To end a message with: the GGUF models that it does have, if any, and their tags.
  std::string list_models() const;

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path blobs() const { return folder_ / "blobs"; }
  std::filesystem::path snapshot(const std::string& commit) const;

  bool has(const Blob& blob) const;

  // Empty while another process writes that blob.
  std::optional<base::FileLock> try_lock_blob(const std::string& hash) const;

  // Makes `file` in the snapshot a link to the blob.
  void link(const std::string& commit, const std::string& file, const std::string& hash) const;

  void save_listing(const std::string& commit, const Listing& listing) const;
  std::vector<Listing> listings() const;  // that were saved, and can be read
  void set_main(const std::string& commit) const;

 private:
  struct Match {
    std::filesystem::path snapshot;
    std::string entry;
    bool is_by_listing = false;

    std::filesystem::path path() const { return entry.empty() ? snapshot : snapshot / entry; }
  };

  std::optional<Match> match(const HubName& name, bool can_ask_hub) const;
  std::vector<std::filesystem::path> snapshots() const;  // main's, and then the newest first
  std::filesystem::path listing_path(const std::string& commit) const;

  HubName name_;
  std::filesystem::path folder_;
};

}  // namespace larder::cli
