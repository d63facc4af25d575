// The models that Ollama has downloaded. Its folder is only read:
//   manifests-v2/HOST/NAMESPACE/MODEL/TAG   a manifest, or a list of them with one for each runner
//   manifests/HOST/NAMESPACE/MODEL/TAG      the same, from older versions
//   blobs/sha256-HASH                       a layer of a manifest, or a manifest of a list
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace larder::cli {

struct OllamaName {
  // As `ollama list` shows it.
  std::string text() const;

  std::string host;
  std::string space;
  std::string model;
  std::string tag;
};

// [[HOST/]NAMESPACE/]MODEL[:TAG], with Ollama's defaults, or the URL of a page on ollama.com. Empty
// if Ollama would not allow such a name.
std::optional<OllamaName> parse_ollama_name(std::string_view text);

// The GGUF blob, whatever the name's letter case. Empty if Ollama has no such name. Throws if it
// has, but not as one whole GGUF file.
std::optional<std::filesystem::path> find_ollama_model(const OllamaName& name);

// Each name once, whether or not find_ollama_model() takes it.
std::vector<OllamaName> list_ollama_names();

// The projector's blob, from the first manifest that has both it and this model's.
std::optional<std::filesystem::path> find_ollama_projector(const std::filesystem::path& model);

// For a name that was not found: what to do, and what Ollama does have.
std::string advise_on_ollama(const OllamaName& name);

}  // namespace larder::cli
