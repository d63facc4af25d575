#include "shared/families/family.h"

#include <algorithm>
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

bool is_named(const Family& family, std::string_view model_type) {
  if (model_type.ends_with("_text")) model_type = model_type.substr(0, model_type.rfind('_'));
  return model_type == family.name ||
         std::ranges::count(alternatives(family.alias), model_type) > 0;
}

bool reads_gguf(const Family& family, const Config& config) {
  const std::string_view name = usual_gguf_name(config.architecture());
  return (name == family.gguf_architecture || name == family.gguf_dense_architecture) &&
         (!family.claims_gguf || family.claims_gguf(config));
}

}  // namespace

std::optional<Family> find_family(const Config& config) {
  const std::string& architecture = config.architecture();
  for (const Family& family : known_families()) {
    const bool matches =
        config.is_gguf() ? reads_gguf(family, config) : is_named(family, architecture);
    if (matches && !architecture.empty()) return family;
  }
  return std::nullopt;
}

Family recognise(const Config& config) {
  if (const std::optional<Family> family = find_family(config)) return *family;
  std::string supported;
  for (const Family& family : known_families())
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", family.name);
  base::fail("{}: the model family {} is not supported; the supported ones are {}",
             config.keys().source(), checkpoint::printable(config.architecture()), supported);
}

}  // namespace larder::families
