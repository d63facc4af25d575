// The text of a model's chat templates, wherever its files keep it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "shared/checkpoint/checkpoint.h"

namespace larder::checkpoint {

inline constexpr std::uint64_t kMaxTemplateBytes = 1 << 20;

struct TemplateSources {
  std::filesystem::path file;
  std::optional<std::string> normal;
  std::optional<std::string> tool_use;
  std::string architecture;  // the outermost model_type, or general.architecture
};

// Throws an Error that names the file.
TemplateSources read_template_sources(const Checkpoint& checkpoint);

}  // namespace larder::checkpoint
