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

// What the file's name says for certain, beside a model.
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

// No other quantization of a model is under a third of its size at four bits a weight.
std::uint64_t least_sibling_bytes(const GgufEntry& model) {
  return model.bytes * 4 / std::max(4U, nominal_bits(quantization_in(model.stem))) / 3;
}

bool is_like_sidecar(const GgufEntry& entry, GgufRole hint, std::uint64_t least_bytes) {
  return entry.bytes < least_bytes ||
         (hint == GgufRole::kImportanceMatrix && quantization_in(entry.stem).empty());
}

// Where every name is in doubt, as MTP-X-Q4_K_M is, the largest file is taken for a model.
void measure_against_largest(std::vector<GgufEntry>& entries) {
  const GgufEntry* largest = nullptr;
  for (const GgufEntry& entry : entries) {
    if (entry.role == GgufRole::kProjector) continue;
    if (largest == nullptr || entry.bytes > largest->bytes) largest = &entry;
  }
  if (largest == nullptr) return;
  const std::uint64_t least_bytes = least_sibling_bytes(*largest);
  for (GgufEntry& entry : entries) {
    if (entry.role == GgufRole::kProjector) continue;
    const GgufRole hint = entry.role == GgufRole::kModel ? hinted_role(entry.stem) : entry.role;
    const bool is_sidecar = &entry != largest && is_like_sidecar(entry, hint, least_bytes);
    entry.role = is_sidecar ? hint : GgufRole::kModel;
  }
}

// A hint counts for a file that is too small to be another quantization of the models that have
// none.
void follow_hints(std::vector<GgufEntry>& entries) {
  std::optional<std::uint64_t> least_bytes;
  for (const GgufEntry& entry : entries) {
    if (!may_be_sidecar(entry.stem))
      least_bytes = std::min(least_bytes.value_or(UINT64_MAX), least_sibling_bytes(entry));
  }
  if (!least_bytes) return measure_against_largest(entries);
  for (GgufEntry& entry : entries) {
    const GgufRole hint = hinted_role(entry.stem);
    if (entry.role == GgufRole::kModel && is_like_sidecar(entry, hint, *least_bytes))
      entry.role = hint;
  }
}

// Q4_K_M for my_model_Q4_K_M_imatrix. A weight type's later parts are short.
std::string quantization_between_underscores(std::string_view word) {
  constexpr std::size_t kMostPartLetters = 3;
  std::string type;
  for (const std::string_view part : split(word, "_")) {
    if (type.empty()) {
      if (nominal_bits(part) > 0) type = part;
    } else if (part.size() <= kMostPartLetters &&
               hinted_role(std::string(part)) == GgufRole::kModel) {
      type += fmt::format("_{}", part);
    } else {
      break;
    }
  }
  return type;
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

bool may_be_sidecar(const std::string& path) {
  return named_role(path) != GgufRole::kModel || hinted_role(path) != GgufRole::kModel;
}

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
  for (std::size_t i = words.size(); i-- > 0;) {
    if (std::string type = quantization_between_underscores(words[i]); !type.empty()) return type;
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
    std::error_code has_no_size;
    const std::uint64_t bytes = entry->file_size(has_no_size);
    files[entry->path().lexically_relative(folder)] = has_no_size ? 0 : bytes;
  }
  if (error) base::fail("cannot list {}: {}", folder.string(), error.message());
  if (depth > 0) return files;
  const std::vector<GgufEntry> ggufs = find_ggufs(files);
  const bool all_doubtful = std::ranges::none_of(
      ggufs, [](const GgufEntry& each) { return named_role(each.stem) == GgufRole::kModel; });
  return !ggufs.empty() && all_doubtful ? list_sizes(folder, 1) : files;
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
  if (has(".safetensors")) {
    text =
        "has safetensors files, but no model.safetensors, and no model.safetensors.index.json to "
        "say which are the model";
  } else if (const std::vector<GgufEntry> entries = find_ggufs(files); !entries.empty()) {
    return "holds no model, only:" + list_ggufs(entries);
  } else if (has(".bin")) {
    text += "; PyTorch's .bin is not supported";
  }

  std::vector<std::pair<std::string, std::uint64_t>> largest(files.begin(), files.end());
  std::ranges::stable_sort(largest, std::greater(), [](const auto& file) { return file.second; });
  largest.resize(std::min(largest.size(), kMostOthersListed));
  if (!largest.empty()) text += "; its largest files are:";
  for (const auto& [path, bytes] : largest)
    text += fmt::format("\n  {:>11}  {}", base::format_bytes(bytes), path);
  return text;
}

}  // namespace larder::checkpoint
