#include "shared/checkpoint/gguf_roles.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "shared/base/error.h"
#include "shared/base/spelling.h"
#include "shared/base/units.h"
#include "shared/checkpoint/file_names.h"

namespace larder::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostListed = 100;
constexpr std::size_t kMostOthersListed = 5;
constexpr std::array<std::string_view, 4> kDraftPrefixes = {"mtp-", "eagle3-", "dflash-",
                                                            "dspark-"};
constexpr std::array<std::string_view, 5> kDraftWords = {"mtp", "eagle", "dflash", "dspark",
                                                         "draft"};

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    words.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

// 4 for Q4_K_M and 16 for BF16; 0 for a word that is no weight type.
unsigned nominal_bits(std::string_view word) {
  if (word.starts_with("UD-")) word.remove_prefix(3);
  const std::string lower = base::lower_case(word);
  for (const std::string_view start : {"q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"}) {
    unsigned bits = 0;
    if (!lower.starts_with(start)) continue;
    std::from_chars(lower.data() + start.size(), lower.data() + lower.size(), bits);
    if (bits > 0 && bits <= 32) return bits;
  }
  return 0;
}

// What the file's name says for certain.
GgufRole named_role(const std::string& stem) {
  const std::string name = base::lower_case(fs::path(stem).filename().string());
  if (base::lower_case(stem).find("mmproj") != std::string::npos) return GgufRole::kProjector;
  if (name.starts_with("imatrix")) return GgufRole::kImportanceMatrix;
  const auto starts = [&](std::string_view prefix) { return name.starts_with(prefix); };
  return std::ranges::any_of(kDraftPrefixes, starts) ? GgufRole::kDraftHead : GgufRole::kModel;
}

// What a word elsewhere in the path suggests. X-Q8_0-MTP may be a draft head or a model that has
// one, and X-Q2_K-imatrix is a model that was quantized with an importance matrix.
GgufRole hinted_role(const std::string& stem) {
  const std::string lower = base::lower_case(stem);
  for (const std::string_view word : split(lower, "-._/")) {
    if (word == "imatrix") return GgufRole::kImportanceMatrix;
    const auto starts = [&](std::string_view start) { return word.starts_with(start); };
    if (std::ranges::any_of(kDraftWords, starts)) return GgufRole::kDraftHead;
  }
  return GgufRole::kModel;
}

// A hint counts beside a model that has none, for a file that is too small to be another
// quantization of it: none is under a third of the size at four bits a weight.
void follow_hints(std::vector<GgufEntry>& entries) {
  std::optional<std::uint64_t> least_bytes;
  for (const GgufEntry& entry : entries) {
    if (entry.role != GgufRole::kModel || hinted_role(entry.stem) != GgufRole::kModel) continue;
    const unsigned bits = std::max(4U, nominal_bits(quantization_in(entry.stem)));
    least_bytes = std::min(least_bytes.value_or(UINT64_MAX), entry.bytes * 4 / bits / 3);
  }
  for (GgufEntry& entry : entries) {
    if (entry.role != GgufRole::kModel) continue;
    if (!least_bytes) {  // as in a cache that has the head alone
      const std::string folder = fs::path(entry.stem).parent_path().filename();
      if (std::ranges::count(kDraftPrefixes, base::lower_case(folder) + "-") > 0)
        entry.role = GgufRole::kDraftHead;
      continue;
    }
    const GgufRole hint = hinted_role(entry.stem);
    if (entry.bytes < *least_bytes ||
        (hint == GgufRole::kImportanceMatrix && quantization_in(entry.stem).empty())) {
      entry.role = hint;
    }
  }
}

// "-of-00003" for a shard, and empty for a whole file.
std::string shard_count(const fs::path& path) {
  const std::string stem = path.stem();
  return stem == unsharded_stem(path) ? "" : stem.substr(stem.rfind("-of-"));
}

std::string_view describe(GgufRole role) {
  switch (role) {
    case GgufRole::kModel: break;
    case GgufRole::kDraftHead: return " (a draft head)";
    case GgufRole::kProjector: return " (a vision projector)";
    case GgufRole::kImportanceMatrix: return " (an importance matrix)";
  }
  return "";
}

}  // namespace

std::vector<GgufEntry> find_ggufs(const FileSizes& files) {
  // Backwards, so that of a model that is there both whole and split, the whole file is met first.
  std::map<std::string, GgufEntry> by_stem;
  for (auto file = files.rbegin(); file != files.rend(); ++file) {
    const fs::path path = file->first;
    if (base::lower_case(path.extension().string()) != ".gguf" ||
        path.filename().string().starts_with('.')) {
      continue;
    }
    const std::string stem = path.parent_path() / unsharded_stem(path);
    GgufEntry& entry =
        by_stem.try_emplace(stem, GgufEntry{stem, file->first, 0, named_role(stem)}).first->second;
    if (shard_count(path) == shard_count(entry.path)) entry.bytes += file->second;
  }
  std::vector<GgufEntry> entries;
  entries.reserve(by_stem.size());
  for (auto& [stem, entry] : by_stem) entries.push_back(std::move(entry));
  follow_hints(entries);
  return entries;
}

std::string quantization_in(std::string_view name) {
  const std::vector<std::string_view> words = split(name, "-./");
  for (std::size_t i = words.size(); i-- > 0;) {
    if (nominal_bits(words[i]) == 0) continue;
    return (i > 0 && words[i - 1] == "UD" ? "UD-" : "") + std::string(words[i]);
  }
  return "";
}

std::string list_ggufs(std::span<const GgufEntry> entries, std::span<const std::string> tags) {
  std::size_t width = 0;
  for (const std::string& tag : tags) width = std::max(width, tag.size());
  std::string text;
  for (std::size_t i = 0; i < std::min(entries.size(), kMostListed); ++i) {
    const GgufEntry& entry = entries[i];
    const std::string count = shard_count(entry.path);
    text +=
        fmt::format("\n  {:<{}}{:>11}  {}{}{}{}", tags.empty() ? "" : tags[i], width,
                    base::format_bytes(entry.bytes), entry.stem, count.empty() ? "" : "-*" + count,
                    fs::path(entry.path).extension().string(), describe(entry.role));
  }
  if (entries.size() > kMostListed)
    text += fmt::format("\n  and {} more", entries.size() - kMostListed);
  return text;
}

FileSizes list_sizes(const fs::path& folder, int depth) {
  FileSizes files;
  std::error_code error, ignored;
  fs::recursive_directory_iterator entry(folder,
                                         fs::directory_options::skip_permission_denied |
                                             fs::directory_options::follow_directory_symlink,
                                         error);
  for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    if (entry.depth() == depth || entry->path().filename().string().starts_with('.'))
      entry.disable_recursion_pending();
    if (entry->is_directory(ignored)) continue;
    files[entry->path().lexically_relative(folder)] =
        entry->is_regular_file(ignored) ? entry->file_size() : 0;
  }
  if (error) base::fail("cannot list {}: {}", folder.string(), error.message());
  return files;
}

std::string explain_no_model(const FileSizes& files) {
  if (files.contains("adapter_config.json")) {
    return "is a LoRA adapter, and not a whole model; it must be merged into its base model "
           "first, as PEFT's merge_and_unload() does";
  }
  std::string text = "holds no model.safetensors, safetensors shards or GGUF file";
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(files,
                               [&](const auto& file) { return file.first.ends_with(ending); });
  };
  if (has(".bin")) text += "; PyTorch's .bin is not supported";
  if (const std::vector<GgufEntry> entries = find_ggufs(files); !entries.empty())
    return "holds no model, only:" + list_ggufs(entries);

  std::vector<std::pair<std::string, std::uint64_t>> largest(files.begin(), files.end());
  std::ranges::stable_sort(largest, std::greater(), [](const auto& file) { return file.second; });
  largest.resize(std::min(largest.size(), kMostOthersListed));
  if (!largest.empty()) text += "; its largest files are:";
  for (const auto& [path, bytes] : largest)
    text += fmt::format("\n  {:>11}  {}", base::format_bytes(bytes), path);
  return text;
}

}  // namespace larder::checkpoint
