#include "shared/checkpoint/modules.h"

#include <nlohmann/json.hpp>

#include "shared/checkpoint/input_file.h"
#include "shared/checkpoint/keys.h"

namespace larder::checkpoint {

std::vector<Module> read_modules(const std::filesystem::path& path, const Held& held) {
  const base::Json list = base::parse_json(read_text(path, base::kMiB, held), path.string());
  if (!list.is_array()) base::fail("{} is not a JSON list", path.string());
  std::vector<Module> modules;
  for (const base::Json& entry : list) {
    if (!entry.is_object()) base::fail("{}: a module is not a JSON object", path.string());
    const Keys keys(entry, path);
    const std::string type = keys.required("type", keys.text("type"));
    const auto settings =
        (std::filesystem::path(keys.text("path").value_or("")) / "config.json").lexically_normal();
    if (settings.is_absolute() || *settings.begin() == "..")
      keys.refuse("path", "that is outside the folder");
    // Another package's class may have the same name, and do something else.
    const bool is_stock = type.starts_with("sentence_transformers.");
    modules.push_back({is_stock ? type.substr(type.rfind('.') + 1) : type, settings});
  }
  return modules;
}

}  // namespace larder::checkpoint
