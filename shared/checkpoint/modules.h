// The files with which sentence-transformers says what comes after a model's last layer.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "shared/checkpoint/checkpoint.h"

namespace larder::checkpoint {

inline constexpr const char* kModulesFile = "modules.json";
inline constexpr const char* kPromptsFile = "config_sentence_transformers.json";
inline constexpr const char* kTransformerFile = "sentence_bert_config.json";

struct Module {
  std::string kind;                // its class, without the package
  std::filesystem::path settings;  // within the model's folder; not every module has the file
};

// In order. Throws an Error that names the file and the cause.
std::vector<Module> read_modules(const std::filesystem::path& path, const Held& held = {});

}  // namespace larder::checkpoint
