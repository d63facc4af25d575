// Tells a model from the GGUF files that are published beside it, by names and sizes alone, so that
// a folder, a hub repository and its cached copy are all judged alike.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace larder::checkpoint {

using FileSizes = std::map<std::string, std::uint64_t>;  // by relative path

// With the files of its subfolders, down to `depth` levels, and at least one if the folder's own
// GGUF files are all named like sidecars. A broken link has size 0.
FileSizes list_sizes(const std::filesystem::path& folder, int depth);

enum class GgufRole { kModel, kDraftHead, kProjector, kImportanceMatrix };

// One file, or the shards of one.
struct GgufEntry {
  std::string stem;  // the path, without a shard's number and the extension
  std::string path;  // of one of its shards
  std::uint64_t bytes = 0;
  GgufRole role = GgufRole::kModel;
};

// Sorted by stem. Other kinds of file, and hidden ones, are passed over. Unless all are projectors,
// at least one is taken for a model, which its header may yet disprove.
std::vector<GgufEntry> find_ggufs(const FileSizes& files);

// Whether a word in the path is one that draft heads and the like have.
bool may_be_sidecar(const std::string& path);

// The word of a name that gives its weight type, such as Q4_K_M or UD-IQ2_M; empty if none does.
std::string quantization_in(std::string_view name);

// For a message: a new line for each entry, with its size, and its role if it is no model. `tags`
// is empty, or has a first column for each entry.
std::string list_ggufs(std::span<const GgufEntry> entries, std::span<const std::string> tags = {});

// Why there is no model among `files`, to follow the name of their folder or repository.
std::string explain_no_model(const FileSizes& files);

}  // namespace larder::checkpoint
