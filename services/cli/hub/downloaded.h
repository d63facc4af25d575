// The models on this machine: in the hub's cache, and in Ollama's folder.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace larder::cli {

struct Downloaded {
  std::string name;  // that resolve_model() takes, and resolves to `path` with no network
  std::filesystem::path path;
  bool is_ollamas = false;
};

// Sorted by name, with one for each whole model: a repository of GGUF files may have several. It
// reads no header, so some may not be models that Larder can serve. It prints nothing, and passes
// over what it cannot read.
std::vector<Downloaded> find_downloaded();

}  // namespace larder::cli
