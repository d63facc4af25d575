#include "services/cli/hub/environment.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "services/cli/http/client.h"
#include "shared/base/error.h"
#include "shared/base/read_file.h"
#include "shared/base/spelling.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kMaxTokenBytes = 16 * base::kKiB;

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path home() {
  if (const auto folder = variable("HOME")) return *folder;
  base::fail("cannot find the Hugging Face cache: set HOME or HF_HOME");
}

std::optional<fs::path> path_variable(const char* name) {
  const auto value = variable(name);
  if (!value) return std::nullopt;
  return fs::absolute(value->starts_with("~/") ? home() / value->substr(2) : fs::path(*value));
}

fs::path hub_home() {
  if (const auto folder = path_variable("HF_HOME")) return *folder;
  if (const auto folder = path_variable("XDG_CACHE_HOME")) return *folder / "huggingface";
  return home() / ".cache/huggingface";
}

std::string stored_token() {
  const auto chosen = path_variable("HF_TOKEN_PATH");
  const fs::path file = chosen ? *chosen : hub_home() / "token";
  return fs::exists(file) ? base::read_file(file, kMaxTokenBytes) : "";
}

}  // namespace

fs::path hub_cache_folder() {
  for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = path_variable(name)) return *folder;
  }
  return hub_home() / "hub";
}

std::string hub_endpoint() {
  return without_trailing_slashes(variable("HF_ENDPOINT").value_or("https://huggingface.co"));
}

std::string hub_token() {
  const auto given = variable(variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN");
  std::string token(base::trim(base::plain_text(given ? *given : stored_token())));
  if (!std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    base::fail("{} must be one word of ASCII", given ? "HF_TOKEN" : "the Hugging Face token file");
  }
  return token;
}

bool hub_is_offline() {
  const std::string value = base::lower_case(
      variable("HF_HUB_OFFLINE").value_or(variable("TRANSFORMERS_OFFLINE").value_or("")));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::vector<fs::path> ollama_folders() {
  std::vector<fs::path> folders;
  if (const auto folder = path_variable("OLLAMA_MODELS")) folders.push_back(*folder);
  if (variable("HOME")) folders.push_back(fs::absolute(home() / ".ollama/models"));
  // Of Ollama's own installer, and of distributions' packages.
  folders.insert(folders.end(),
                 {"/usr/share/ollama/.ollama/models", "/var/lib/ollama/models", "/var/lib/ollama"});
  return folders;
}

}  // namespace larder::cli
