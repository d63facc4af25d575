#include "shared/checkpoint/projectors.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>
#include <tuple>

#include "shared/base/spelling.h"
#include "shared/checkpoint/file_names.h"
#include "shared/checkpoint/gguf.h"
#include "shared/checkpoint/input_file.h"
#include "shared/checkpoint/keys.h"
#include "shared/checkpoint/sidecars.h"

namespace larder::checkpoint {
namespace {

namespace fs = std::filesystem;

// Towers are released in BF16, which only the first and the last of these hold exactly.
constexpr auto kPrecisions = std::to_array<std::string_view>({"bf16", "f16", "f32"});
constexpr auto kEmptyWords = std::to_array<std::string_view>(
    {"", "mmproj", "model", "ggml", "gguf", "ud", "i1", "imat", "imatrix"});

// "-qwen3-5-9b-" for Qwen3.5-9B-UD-Q4_K_XL and for mmproj-Qwen3.5-9B-F16. Empty for mmproj-F16.
std::string model_name_in(std::string name) {
  if (const std::string type = quantization_in(name); name.rfind(type) != name.npos)
    name.erase(name.rfind(type), type.size());
  name = base::lower_case(name);
  std::ranges::replace_if(
      name, [](unsigned char letter) { return letter < 0x80 && std::isalnum(letter) == 0; }, '-');
  std::string words;
  for (const std::string_view word : base::split(name, "-")) {
    if (std::ranges::count(kEmptyWords, word) == 0) words += fmt::format("-{}", word);
  }
  return words.empty() ? words : words + "-";
}

enum class Likeness { kSame, kPartOfTheOther, kNameless, kDifferent };

Likeness compare(const std::string& one, const std::string& other) {
  if (one.empty() || other.empty()) return Likeness::kNameless;
  if (one == other) return Likeness::kSame;
  return base::contains(one, other) || base::contains(other, one) ? Likeness::kPartOfTheOther
                                                                  : Likeness::kDifferent;
}

bool is_named_after_type(const fs::path& folder) {
  return !quantization_in(folder.filename().string()).empty();
}

bool is_within_reach(const fs::path& model, const fs::path& projector) {
  const fs::path folder = model.parent_path();
  return projector.parent_path() == folder ||
         (is_named_after_type(folder) && projector.parent_path() == folder.parent_path());
}

// A repository's publisher vouches for its projectors, where it has only one model.
std::vector<Projector> rank(const FileSizes& files, const fs::path& model, bool is_repository) {
  const std::vector<GgufEntry> entries = find_ggufs(files);
  const std::string own = model_name_in(unsharded_stem(model));
  using Rank = std::tuple<Likeness, bool, std::ptrdiff_t, std::uint64_t>;
  std::multimap<Rank, Projector> ranked;
  for (const GgufEntry& entry : entries) {
    const fs::path path = entry.path;
    if (entry.role != GgufRole::kProjector || path == model || !is_within_reach(model, path))
      continue;
    const std::string name = model_name_in(unsharded_stem(path));
    std::set<Likeness> to_others;
    for (const GgufEntry& other : entries) {
      if (other.role != GgufRole::kModel || !is_within_reach(other.path, path)) continue;
      if (const std::string rival = model_name_in(unsharded_stem(other.path)); rival != own)
        to_others.insert(compare(name, rival));
    }
    const Likeness likeness = compare(name, own);
    if (!to_others.empty() && *to_others.begin() < std::min(likeness, Likeness::kNameless))
      continue;
    const bool is_sure = likeness == Likeness::kSame ||
                         (to_others.empty() && (is_repository || likeness != Likeness::kDifferent));
    const std::string type = base::lower_case(quantization_in(unsharded_stem(path)));
    ranked.emplace(Rank{likeness, path.parent_path() != model.parent_path(),
                        std::ranges::find(kPrecisions, type) - kPrecisions.begin(), ~entry.bytes},
                   Projector{path, is_sure});
  }
  std::vector<Projector> projectors;
  for (const auto& [place, projector] : ranked) projectors.push_back(projector);
  return projectors;
}

// Each has a mark of whether it is sure, its path, and a zero.
std::string list_around(const Checkpoint& model) {
  const fs::path path = fs::absolute(model.path).lexically_normal();
  const fs::path folder = path.parent_path();
  const fs::path top = is_named_after_type(folder) ? folder.parent_path() : folder;
  // Most folders have none, and may have large subfolders.
  const auto has_any = [](const fs::path& place) {
    std::error_code error;
    for (fs::directory_iterator entry(place, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      if (base::contains(base::lower_case(entry->path().filename().string()), "mmproj"))
        return true;
    }
    return false;
  };
  const fs::path root = top != folder && has_any(top) ? top : folder;
  if (root == folder && !has_any(folder)) return "";
  std::string list;
  for (const Projector& each : rank(list_sizes(root, 1), path.lexically_relative(root),
                                    model.sources.fetch || !hub_name(path).empty()))
    list += (each.is_sure ? '+' : '?') + (root / each.path).string() + '\0';
  return list;
}

}  // namespace

std::vector<Projector> find_projectors(const FileSizes& files, const fs::path& model) {
  return rank(files, model, /*is_repository=*/true);
}

std::vector<Projector> find_projectors(const Checkpoint& model) {
  const std::string list =
      recall(model.sources.held, "projectors", model.path, [&] { return list_around(model); });
  std::vector<Projector> projectors;
  for (const std::string_view each : base::split(list, {"\0", 1})) {
    if (!each.empty()) projectors.push_back({each.substr(1), each.front() == '+'});
  }
  return projectors;
}

Checkpoint open_projector(const fs::path& path, const Checkpoint& model) {
  Checkpoint projector = open_gguf(path, Vocabulary::kSkip, model.sources);
  if (!is_projector(projector)) base::fail("{} is not an mmproj file", path.string());
  return projector;
}

bool are_named_alike(const Checkpoint& model, const Checkpoint& projector) {
  const auto name_of = [](const Checkpoint& file) {
    return model_name_in(Keys(*file.metadata, file.path).text("general.name").value_or(""));
  };
  return compare(name_of(model), name_of(projector)) == Likeness::kSame;
}

}  // namespace larder::checkpoint
