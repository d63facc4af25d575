#include "shared/mirror/partial.h"

#include <nlohmann/json.hpp>

#include "shared/base/write_file.h"
#include "shared/checkpoint/input_file.h"

namespace larder::mirror {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr const char* kIndexFile = "mirror.json";

std::string fingerprint_of(const families::Model& model) {
  return fmt::format("{:016x}", model.fingerprint);
}

// Whether each part that the index lists has the name and size that this model's would.
bool has_parts_for(const fs::path& folder, const families::Model& model, const base::Json& files) {
  if (files.size() != model.plan.files.size()) return false;
  for (std::size_t i = 0; i < files.size(); ++i) {
    std::error_code error;
    if (!files[i].empty() &&
        fs::file_size(part_path(folder, model, i), error) != model.plan.files[i].bytes)
      return false;
  }
  return true;
}

}  // namespace

fs::path part_path(const fs::path& folder, const families::Model& model, std::size_t file) {
  return folder /
         fmt::format("{}-{}.part", file + 1, model.plan.files[file].path.filename().string());
}

std::optional<Index> read_index(const fs::path& folder, const families::Model& model,
                                Whose whose) try {
  const fs::path path = folder / kIndexFile;
  if (!checkpoint::is_present(path)) return std::nullopt;
  const base::Json document = checkpoint::read_json_object(path);
  if (document.at("version") != kVersion) {
    base::fail("{} has version {}, and this program reads {}", path.string(),
               document.at("version").dump(), kVersion);
  }
  if (document.at("fingerprint") != fingerprint_of(model) &&
      (whose == Whose::kThisOnes || !has_parts_for(folder, model, document.at("files"))))
    base::fail("{} is a mirror of another checkpoint", folder.string());
  Index index(model.plan.files.size());
  for (std::size_t file = 0; file < index.size(); ++file) {
    for (const base::Json& pair : document.at("files").at(file)) {
      const Extent extent{pair.at(0), pair.at(1)};
      if (extent.end > model.plan.files[file].bytes)
        base::fail("{} is damaged: it lists bytes past a file's end", path.string());
      index[file].add(extent);
    }
  }
  return index;
} catch (const base::Json::exception& error) {
  base::fail("{} is damaged: {}", (folder / kIndexFile).string(), error.what());
}

void write_index(const fs::path& folder, const families::Model& model, const Index& index) {
  base::Json files = base::Json::array();
  for (const Extents& extents : index) {
    base::Json& list = files.emplace_back(base::Json::array());
    for (const Extent& extent : extents.list()) list.push_back({extent.begin, extent.end});
  }
  base::replace_file(
      folder / kIndexFile,
      base::dump_json(
          {{"version", kVersion}, {"fingerprint", fingerprint_of(model)}, {"files", files}}),
      base::Readers::kAll);
}

}  // namespace larder::mirror
