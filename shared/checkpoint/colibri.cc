#include "shared/checkpoint/colibri.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "shared/checkpoint/keys.h"

namespace larder::checkpoint {
namespace {

namespace fs = std::filesystem;
using base::Json;

constexpr std::string_view kExpertsFolder = "experts-int4g64";
constexpr std::string_view kDenseFolder = "dense-int4g64";
constexpr const char* kStamps = "colibri.fmt";

// Empty if it is absent, or is not fit to be printed.
std::string word(const Json& object, const std::string& key) {
  const auto value = object.find(key);
  if (value == object.end() || !value->is_string()) return {};
  const auto& text = value->get_ref<const std::string&>();
  const auto is_printable = [](unsigned char c) { return c >= ' ' && c <= '~'; };
  return std::ranges::all_of(text, is_printable) ? text : std::string();
}

}  // namespace

void apply_stamps(const InputFile& input, const Json& metadata, ShardHeader& header) {
  const std::string format = word(metadata, "format");
  const bool all_alike = format.starts_with("colibri.");
  if (!all_alike && !metadata.contains(kStamps)) return;
  const Json stamps = all_alike ? Json()
                                : base::parse_json(word(metadata, kStamps),
                                                   input.file().path.string() + ": " + kStamps);
  for (auto& [name, tensor] : header.tensors) {
    if (tensor.type) continue;
    if (all_alike) tensor.type_name = format + "/" + word(metadata, "version");
    if (stamps.contains(name)) tensor.type_name = word(stamps, name);
  }
}

bool is_side_folder(const fs::path& folder, const Held& held) {
  return (folder.filename() == kExpertsFolder || folder.filename() == kDenseFolder) &&
         !is_present(folder / "config.json", held);
}

std::vector<fs::path> side_shards(const fs::path& folder, const Held& held) {
  if (folder.filename() == kDenseFolder) return {folder / "dense.safetensors"};
  const fs::path path = folder / "index.json";
  const Json index = read_json_object(path, held);
  const Keys keys(index, path);
  if (keys.flag("complete") != true) keys.refuse("complete", "the conversion must be finished");
  std::vector<fs::path> paths;
  for (std::uint32_t layer = keys.required("layers", keys.count("layers", 1, 1024)); layer-- > 0;)
    paths.insert(paths.begin(), folder / fmt::format("layer-{:03}.safetensors", layer));
  return paths;
}

// A layer's experts go together, since the release may have them stacked, or with scales.
void drop_replaced(Checkpoint& checkpoint, const ShardHeader& side_shard) {
  constexpr std::string_view kExperts = ".mlp.experts.";
  auto& tensors = checkpoint.tensors;
  for (const auto& [name, tensor] : side_shard.tensors) {
    tensors.erase(name);
    const std::size_t at = name.find(kExperts);
    if (at == name.npos) continue;
    const std::string start = name.substr(0, at + kExperts.size());
    for (auto entry = tensors.lower_bound(start);
         entry != tensors.end() && entry->first.starts_with(start);) {
      entry = tensors.erase(entry);
    }
  }
}

}  // namespace larder::checkpoint
