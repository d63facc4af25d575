#include "services/cli/hub/file_choice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>

#include "services/cli/hub/documents.h"
#include "shared/base/spelling.h"
#include "shared/checkpoint/file_names.h"
#include "shared/checkpoint/input_file.h"
#include "shared/checkpoint/modules.h"
#include "shared/checkpoint/projectors.h"
#include "shared/checkpoint/safetensors.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;
using checkpoint::FileSizes;
using checkpoint::GgufEntry;
using Entries = std::vector<GgufEntry>;

constexpr std::array kOptionalFiles = {"generation_config.json",
                                       "params.json",
                                       "tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "chat_template.jinja",
                                       "chat_template.json",
                                       "additional_chat_templates/tool_use.jinja",
                                       "adapter_config.json",
                                       checkpoint::kModulesFile,
                                       checkpoint::kPromptsFile,
                                       checkpoint::kTransformerFile};
constexpr std::array kProcessorFiles = {"preprocessor_config.json", "processor_config.json"};
constexpr std::size_t kMostTags = 100;

bool is_model(const GgufEntry& entry) { return entry.role == checkpoint::GgufRole::kModel; }

Entries keep(Entries entries, const std::function<bool(const GgufEntry&)>& wanted) {
  std::erase_if(entries, std::not_fn(wanted));
  return entries;
}

// With one dash between words, and none around them.
std::string dashed(std::string_view text) {
  std::string words;
  for (const unsigned char letter : text) {
    if (std::isalnum(letter) != 0 || letter == '_') {
      words += static_cast<char>(letter);
    } else if (!words.empty() && !words.ends_with('-')) {
      words += '-';
    }
  }
  if (words.ends_with('-')) words.pop_back();
  return words;
}

std::string framed(std::string_view text) { return "-" + base::lower_case(dashed(text)) + "-"; }

// The file that has just this name, of whatever role; or else the models whose names end in the
// words of `tag`; or else those that hold them anywhere; or else those of that weight type,
// as m_Q8_0 is.
Entries with_tag(const Entries& entries, const std::string& tag) {
  const std::string wanted = framed(stem_of(tag));
  Entries named = keep(entries, [&](const auto& entry) { return framed(entry.stem) == wanted; });
  if (!named.empty()) return named;

  const Entries inside = keep(entries, [&](const GgufEntry& entry) {
    return is_model(entry) && framed(entry.stem).find(wanted) != std::string::npos;
  });
  if (inside.empty()) {
    return keep(entries, [&](const GgufEntry& entry) {
      return is_model(entry) && framed(checkpoint::quantization_in(entry.stem)) == wanted;
    });
  }
  Entries at_end =
      keep(inside, [&](const auto& each) { return framed(each.stem).ends_with(wanted); });
  // Of X-Q4_K_M and X-UD-Q4_K_M, the tag Q4_K_M can only mean the first.
  Entries plain =
      keep(at_end, [&](const auto& each) { return !framed(each.stem).ends_with("-ud" + wanted); });
  if (!plain.empty()) return plain;
  return at_end.empty() ? inside : at_end;
}

// Its weight type if that is enough, or else the shortest end of its name that is.
std::string tag_of(const GgufEntry& entry, const Entries& entries) {
  const auto chooses = [&](const std::string& tag) {
    const Entries chosen = with_tag(entries, tag);
    return chosen.size() == 1 && chosen.front().stem == entry.stem;
  };
  std::string type = checkpoint::quantization_in(entry.stem);
  if (!type.empty() && chooses(type)) return type;
  std::string name = dashed(entry.stem);
  for (std::size_t dash = name.rfind('-'); dash != std::string::npos;
       dash = name.rfind('-', dash - 1)) {
    if (chooses(name.substr(dash + 1))) return name.substr(dash + 1);
  }
  return name;
}

// Some publishers cut a large file into X.gguf.part1of3 and so on, which are not GGUF shards.
std::string note_on_parts(const FileSizes& files) {
  std::vector<std::string> tags;
  for (const auto& [file, bytes] : files) {
    const std::size_t at = file.find(".gguf.part1of");
    if (at == std::string::npos || tags.size() == kMostTags) continue;
    tags.push_back(checkpoint::quantization_in(file.substr(0, at)));
    if (tags.back().empty()) tags.back() = file.substr(0, at);
  }
  if (tags.empty()) return "";
  return fmt::format(
      "\nThese are cut into .partNofM files; get those with `hf download`, and join them with "
      "`cat`: {}",
      fmt::join(tags, ", "));
}

bool has_safetensors_at_top(const FileSizes& files) {
  return std::ranges::any_of(files, [](const auto& file) {
    return file.first.ends_with(".safetensors") && file.first.find('/') == std::string::npos;
  });
}

// The one file of safetensors, or the index of several. Empty if there is neither.
std::string safetensors_entry(const FileSizes& files) {
  for (const std::string_view file :
       {checkpoint::kSingleFile, checkpoint::kIndexFile, checkpoint::kConsolidatedIndexFile}) {
    if (files.contains(std::string(file))) return std::string(file);
  }
  return "";
}

// A repository of GGUF files may have a copy of the original's index, without its shards.
bool means_safetensors(const FileSizes& files) {
  if (safetensors_entry(files).empty()) return false;
  const bool has_weights = std::ranges::any_of(
      files, [](const auto& file) { return file.first.ends_with(".safetensors"); });
  return (has_weights && files.contains("config.json")) ||
         std::ranges::none_of(checkpoint::find_ggufs(files), is_model);
}

std::string note_on_unindexed(const FileSizes& files) {
  if (!files.contains("config.json") || !has_safetensors_at_top(files)) return "";
  return "\nIf those are its shards, serve the folder that `hf download` prints";
}

FileChoice choose_with_projector(const std::string& repo, const GgufEntry& entry,
                                 const FileSizes& files) {
  FileChoice choice = choose_shards(repo, entry, files);
  const std::vector projectors = checkpoint::find_projectors(files, choice.entry);
  if (is_model(entry) && !projectors.empty()) choice.for_towers = {projectors.front().path};
  return choice;
}

FileChoice choose_gguf(const HubName& name, const FileSizes& files) {
  const Entries all = checkpoint::find_ggufs(files);
  const bool names_file = !name.path.empty() && !name.path.ends_with('/');
  const Entries entries = keep(all, [&](const GgufEntry& entry) {
    return names_file ? entry.stem == stem_of(name.path) : entry.stem.starts_with(name.path);
  });
  const std::string tag(name.quantization.empty() ? kDefaultQuantization : name.quantization);
  Entries matches = names_file ? entries : keep(entries, is_model);
  if (!names_file && (matches.size() != 1 || !name.quantization.empty()))
    matches = with_tag(entries, tag);
  if (matches.size() == 1) return choose_with_projector(name.repo, matches.front(), files);

  if (std::ranges::none_of(all, is_model)) {
    if (!safetensors_entry(files).empty()) {
      base::fail<NoSuchModel>("{0} has no GGUF model{1}; name it as {0} for its safetensors",
                              name.repo, name.path.empty() ? "" : " at " + name.path);
    }
    base::fail<NoSuchModel>("{} {}{}{}", name.repo, checkpoint::explain_no_model(files),
                            note_on_unindexed(files), note_on_parts(files));
  }
  const std::string problem =
      entries.empty() ? "no GGUF model at " + name.path
                      : fmt::format("{} {} model", matches.empty() ? "no" : "more than one", tag);
  Entries listed = matches.empty() ? all : matches;
  std::ranges::stable_sort(
      listed, {}, [](const GgufEntry& entry) { return std::pair(!is_model(entry), entry.bytes); });
  base::fail<NoSuchModel>("{0} has {1}; name one of these as {0}:TAG{2}{3}", name.repo, problem,
                          list_tags(listed, files), note_on_parts(files));
}

}  // namespace

std::vector<std::string> FileChoice::all_files() const {
  std::vector<std::string> all = for_towers;
  all.insert(all.end(), files.begin(), files.end());
  return all;
}

std::string stem_of(const fs::path& path) {
  const bool is_gguf = base::lower_case(path.extension().string()) == ".gguf";
  return is_gguf ? path.parent_path() / checkpoint::unsharded_stem(path) : path;
}

std::vector<std::string> tags_of(const GgufEntry& entry, const FileSizes& files) {
  return {tag_of(entry, checkpoint::find_ggufs(files)), dashed(entry.stem)};
}

bool holds_weights(const std::string& file) {
  const std::string name = base::lower_case(file);
  return name.ends_with(".gguf") || name.ends_with(".safetensors");
}

std::string list_tags(std::span<const GgufEntry> entries, const FileSizes& files) {
  const Entries all = checkpoint::find_ggufs(files);
  std::vector<std::string> tags(entries.size());
  for (std::size_t i = 0; i < std::min(entries.size(), kMostTags); ++i) {
    if (is_model(entries[i])) tags[i] = tag_of(entries[i], all);
  }
  return checkpoint::list_ggufs(entries, tags);
}

FileChoice choose_shards(const std::string& repo, const GgufEntry& entry, const FileSizes& files) {
  // Empty, or as in "-00002-of-00003".
  const std::string extension = fs::path(entry.path).extension();
  const std::string numbers = entry.path.substr(
      entry.stem.size(), entry.path.size() - entry.stem.size() - extension.size());
  if (numbers.empty()) return {{entry.path}, entry.path};
  const std::size_t of = numbers.find("-of-");
  const std::uint64_t count = std::stoul(numbers.substr(of + 4));
  FileChoice choice;
  for (std::uint64_t shard = 1; shard <= count; ++shard) {
    choice.files.push_back(
        fmt::format("{}-{:0{}}{}{}", entry.stem, shard, of - 1, numbers.substr(of), extension));
    if (!files.contains(choice.files.back()))
      base::fail<NoSuchModel>("{} has no {}", repo, choice.files.back());
  }
  choice.entry = choice.files.front();
  return choice;
}

FileChoice choose_files(const HubName& name, const FileSizes& files,
                        const std::function<fs::path(const std::string&)>& locate) {
  if (!name.quantization.empty() || !name.path.empty() || !means_safetensors(files)) {
    return choose_gguf(name, files);
  }
  FileChoice choice;
  for (const char* file : kOptionalFiles) {
    if (files.contains(file)) choice.files.emplace_back(file);
  }
  if (files.contains(checkpoint::kModulesFile)) {
    for (const auto& [kind, settings] :
         checkpoint::read_modules(locate(checkpoint::kModulesFile))) {
      if (settings.has_parent_path() && files.contains(settings)) choice.files.push_back(settings);
    }
  }
  for (const char* file : kProcessorFiles) {
    if (files.contains(file)) choice.for_towers.emplace_back(file);
  }
  const bool tiktoken = files.contains("tiktoken.model") && !files.contains("tokenizer.json");
  const bool plain = files.contains("vocab.txt") && !files.contains("tokenizer.json");
  const char* tokenizer = tiktoken ? "tiktoken.model" : plain ? "vocab.txt" : "tokenizer.json";
  choice.files.insert(choice.files.end(), {"config.json", tokenizer});
  if (plain && files.contains("added_tokens.json")) choice.files.emplace_back("added_tokens.json");
  const std::string entry = safetensors_entry(files);
  choice.files.push_back(entry);
  if (entry != checkpoint::kSingleFile) {
    const std::set<std::string> shards = read_shard_names(locate(entry));
    choice.files.insert(choice.files.end(), shards.begin(), shards.end());
  }
  for (const std::string& file : choice.files) {
    if (!files.contains(file)) base::fail<NoSuchModel>("{} has no {}", name.repo, file);
  }
  if (const std::string head(checkpoint::kDraftFile);
      files.contains(head) && std::ranges::count(choice.files, head) == 0 &&
      checkpoint::takes_draft_file(checkpoint::read_json_object(locate("config.json"))))
    choice.files.push_back(head);
  return choice;
}

}  // namespace larder::cli
