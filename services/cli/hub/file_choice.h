// Which of a repository's files a model needs. The same choice is made from the hub's listing, to
// download, and from a cached snapshot's, to see whether it is whole.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "services/cli/hub/hub_name.h"
#include "shared/base/error.h"
#include "shared/checkpoint/gguf_roles.h"

namespace larder::cli {

// The files hold no whole model of that name.
class NoSuchModel : public base::Error {
 public:
  using Error::Error;
};

struct FileChoice {
  std::vector<std::string> all_files() const;  // `for_towers` first

  std::vector<std::string> files;  // weights last: a snapshot that has them has the rest
  std::string entry;               // the first GGUF shard; empty for the folder itself
  // What the model's towers need beside `files`: a GGUF's projector, or a folder's processor
  // settings. A snapshot without them is whole, for text.
  std::vector<std::string> for_towers;
};

// `locate` gives a local copy of one of `files`. Throws NoSuchModel.
FileChoice choose_files(const HubName& name, const checkpoint::FileSizes& files,
                        const std::function<std::filesystem::path(const std::string&)>& locate);

// Throws NoSuchModel if a shard is missing.
FileChoice choose_shards(const std::string& repo, const checkpoint::GgufEntry& entry,
                         const checkpoint::FileSizes& files);

// For a message: a new line for each of `entries`, with the tag that chooses it among `files`.
std::string list_tags(std::span<const checkpoint::GgufEntry> entries,
                      const checkpoint::FileSizes& files);

// Tags that choose `entry` among `files`: the shortest, and then its whole name.
std::vector<std::string> tags_of(const checkpoint::GgufEntry& entry,
                                 const checkpoint::FileSizes& files);

// The path without a shard's number and the extension, if it is a GGUF file's.
std::string stem_of(const std::filesystem::path& path);

bool holds_weights(const std::string& file);

inline constexpr std::string_view kDefaultQuantization = "Q4_K_M";

}  // namespace larder::cli
