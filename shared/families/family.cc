#include "shared/families/family.h"

#include <array>
#include <utility>

#include "shared/base/error.h"

namespace larder::families {
namespace {

// What other converters call an architecture, and what llama.cpp's calls it.
constexpr auto kGgufAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"glm5next", "glm5-next"},
    {"glm4moelite", "deepseek2"},  // Ollama's
    {"gptoss", "gpt-oss"},         // Ollama's
});

std::string_view usual_gguf_name(std::string_view architecture) {
  for (const auto& [alias, usual] : kGgufAliases) {
    if (architecture == alias) return usual;
  }
  return architecture;
}

}  // namespace

Family recognise(const Config& config) {
  const std::string& architecture = config.architecture();
  std::string supported;
  for (const Family& family : known_families()) {
    const bool matches = config.is_gguf()
                             ? usual_gguf_name(architecture) == family.gguf_architecture &&
                                   (!family.claims_gguf || family.claims_gguf(config))
                             : architecture == family.name || architecture == family.alias;
    if (matches && !architecture.empty()) return family;
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", family.name);
  }
  base::fail("{}: the model family {} is not supported; the supported ones are {}",
             config.keys().source(), checkpoint::printable(architecture), supported);
}

}  // namespace larder::families
