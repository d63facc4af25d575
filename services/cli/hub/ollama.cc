#include "services/cli/hub/ollama.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "services/cli/hub/documents.h"
#include "services/cli/hub/environment.h"
#include "shared/base/error.h"
#include "shared/base/json.h"
#include "shared/base/read_file.h"
#include "shared/base/spelling.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;
using base::Json;

constexpr std::string_view kLibraryHost = "ollama.com";
constexpr std::string_view kLibrarySpace = "library";
constexpr std::size_t kMaxOllamaPartLength = 80;
constexpr std::uint64_t kMaxManifestBytes = 16 * base::kMiB;
constexpr std::size_t kMostListed = 20;

bool is_part(std::string_view part, std::string_view marks) {
  const auto is_letter = [](unsigned char each) { return std::isalnum(each) != 0 || each == '_'; };
  return !part.empty() && part.size() <= kMaxOllamaPartLength && is_letter(part.front()) &&
         std::ranges::all_of(part, [&](char each) {
           return is_letter(each) || marks.find(each) != std::string_view::npos;
         });
}

// Each of the two usual hosts has two names.
std::string usual_host(std::string_view text) {
  std::string host = base::lower_case(text);
  if (host == "registry.ollama.ai" || host == "www.ollama.com") return std::string(kLibraryHost);
  if (host == "huggingface.co") return "hf.co";
  // manifests-v2 escapes the colon before a port.
  if (const std::size_t at = host.find("%3a"); at != std::string::npos) host.replace(at, 3, ":");
  return host;
}

struct Manifest {
  OllamaName name;
  fs::path path;
  fs::path folder;  // that holds blobs/
};

// Sorted. What cannot be read has nothing in it.
std::set<fs::path> children(const fs::path& folder) {
  std::error_code error;
  std::set<fs::path> paths;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    paths.insert(entry->path());
  }
  return paths;
}

// Where two have one name, the first counts.
std::vector<Manifest> list_manifests() {
  std::vector<Manifest> manifests;
  for (const fs::path& folder : ollama_folders()) {
    for (const char* layout : {"manifests-v2", "manifests"}) {
      for (const fs::path& host : children(folder / layout)) {
        for (const fs::path& space : children(host)) {
          for (const fs::path& model : children(space)) {
            for (const fs::path& tag : children(model)) {
              manifests.push_back({{usual_host(host.filename().string()), space.filename(),
                                    model.filename(), tag.filename()},
                                   tag,
                                   folder});
            }
          }
        }
      }
    }
  }
  return manifests;
}

Json read_manifest(const fs::path& path) {
  return base::parse_json(base::read_file(path, kMaxManifestBytes), path.string());
}

fs::path blob_path(const Manifest& manifest, const Json& reference) {
  const std::string digest = base::lower_case(reference.at("digest").get<std::string>());
  const bool has_kind = digest.starts_with("sha256:") || digest.starts_with("sha256-");
  const std::string hash = has_kind ? digest.substr(digest.find_first_of(":-") + 1) : "";
  if (!is_hex(hash, kSha256Digits))
    base::fail("{}: '{:.80}' is not a digest", manifest.path.string(), digest);
  return manifest.folder / "blobs" / ("sha256-" + hash);
}

// Of a list, Ollama downloads only the runner's that it uses. llama.cpp's has the usual tensors.
Json choose_runner(const Manifest& manifest, const Json& list) {
  Json chosen = Json::object();
  for (const Json& child : list) {
    if (child.value("format", "gguf") != "gguf") continue;
    if (!child.contains("layers") && !fs::exists(blob_path(manifest, child))) continue;
    if (chosen.empty() || child.value("runner", "") == "llamacpp")
      chosen = child.contains("layers") ? child : read_manifest(blob_path(manifest, child));
  }
  return chosen;
}

Json read_layers(const Manifest& manifest) {
  Json document = read_manifest(manifest.path);
  if (document.contains("manifests")) document = choose_runner(manifest, document.at("manifests"));
  return document.value("layers", Json());
}

fs::path model_blob(const Manifest& manifest) try {
  const std::string name = manifest.name.text();
  std::vector<Json> models;
  for (const Json& layer : read_layers(manifest)) {
    if (layer.at("mediaType") == "application/vnd.ollama.image.model") models.push_back(layer);
    if (layer.at("mediaType") == "application/vnd.ollama.image.adapter") {
      base::fail("Ollama's {} is a base model with a LoRA adapter, which must be merged first",
                 name);
    }
  }
  if (models.size() != 1) {
    base::fail(
        "Ollama's {} is not one GGUF file, as a cloud or MLX model is not; name a GGUF "
        "repository of the Hugging Face hub instead",
        name);
  }
  fs::path blob = blob_path(manifest, models.front());
  std::error_code error;
  const std::uint64_t bytes = fs::file_size(blob, error);
  if (error || bytes != models.front().value("size", bytes)) {
    base::fail("{} is missing or cut off; run `ollama pull` for {} again", blob.string(), name);
  }
  return blob;
} catch (const Json::exception& error) {
  base::fail("{}: unexpected JSON: {}", manifest.path.string(), error.what());
}

// A damaged manifest is for its own name to report.
std::optional<fs::path> projector_blob(const Manifest& manifest, const fs::path& model) try {
  if (model_blob(manifest).filename() != model.filename()) return std::nullopt;
  for (const Json& layer : read_layers(manifest)) {
    if (layer.at("mediaType") == "application/vnd.ollama.image.projector")
      return blob_path(manifest, layer);
  }
  return std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace

std::string OllamaName::text() const {
  if (host != kLibraryHost) return fmt::format("{}/{}/{}:{}", host, space, model, tag);
  return fmt::format("{}{}:{}", space == kLibrarySpace ? "" : space + "/", model, tag);
}

std::optional<OllamaName> parse_ollama_name(std::string_view text) {
  OllamaName name{std::string(kLibraryHost), std::string(kLibrarySpace), "", "latest"};
  text = base::trim(text);
  if (const std::size_t scheme = text.find("://"); scheme != std::string_view::npos) {
    text.remove_prefix(scheme + 3);
    if (std::ranges::count(text, '/') < 2) return std::nullopt;
  }
  while (text.ends_with('/')) text.remove_suffix(1);
  const auto take_last = [&](char separator, std::string& part) {
    const std::size_t at = text.rfind(separator);
    part = text.substr(at + 1);
    text = text.substr(0, at == std::string_view::npos ? 0 : at);
    return at != std::string_view::npos;
  };
  if (text.find(':', text.rfind('/') + 1) != std::string_view::npos) take_last(':', name.tag);
  if (take_last('/', name.model) && take_last('/', name.space)) name.host = usual_host(text);
  // A host without a dot or a port is more likely the start of a local path.
  if (!is_part(name.host, "-.:") || name.host.find_first_of(".:") == std::string::npos ||
      !is_part(name.space, "-") || !is_part(name.model, "-.") || !is_part(name.tag, "-.")) {
    return std::nullopt;
  }
  return name;
}

std::optional<fs::path> find_ollama_model(const OllamaName& name) {
  const std::string wanted = base::lower_case(name.text());
  for (const Manifest& manifest : list_manifests()) {
    if (base::lower_case(manifest.name.text()) == wanted) return model_blob(manifest);
  }
  return std::nullopt;
}

std::vector<OllamaName> list_ollama_names() {
  std::vector<OllamaName> names;
  std::set<std::string> seen;
  for (const Manifest& manifest : list_manifests()) {
    const std::string text = manifest.name.text();
    if (parse_ollama_name(text) && seen.insert(base::lower_case(text)).second)
      names.push_back(manifest.name);
  }
  return names;
}

std::optional<fs::path> find_ollama_projector(const fs::path& model) {
  if (!model.filename().string().starts_with("sha256-")) return std::nullopt;
  for (const Manifest& manifest : list_manifests()) {
    if (auto blob = projector_blob(manifest, model)) return blob;
  }
  return std::nullopt;
}

std::string advise_on_ollama(const OllamaName& name) {
  std::string advice = fmt::format(
      "Larder does not download from Ollama's library: run `ollama pull {}` first, or name a GGUF "
      "repository of the Hugging Face hub as org/repo:Q4_K_M.",
      name.text());
  std::set<std::string> names;
  for (const Manifest& manifest : list_manifests()) names.insert(manifest.name.text());
  const bool has_more = names.size() > kMostListed;
  if (has_more) names.erase(std::next(names.begin(), kMostListed), names.end());
  advice += names.empty() ? "\nNo model of Ollama's was found; OLLAMA_MODELS can name their folder."
                          : fmt::format("\nOllama has {}{}.", fmt::join(names, ", "),
                                        has_more ? " and more" : "");
  for (const fs::path& folder : ollama_folders()) {
    if (::access(folder.c_str(), R_OK | X_OK) != 0 && errno == EACCES)
      advice += fmt::format("\n{} cannot be read; join the group that owns it.", folder.string());
  }
  return advice;
}

}  // namespace larder::cli
