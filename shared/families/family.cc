#include "shared/families/family.h"

#include "shared/base/error.h"

namespace larder::families {

Family recognise(const Config& config) {
  const std::string& architecture = config.architecture();
  std::string supported;
  for (const Family& family : known_families()) {
    const bool matches =
        config.is_gguf()
            ? (architecture == family.gguf_architecture || architecture == family.gguf_alias) &&
                  (!family.claims_gguf || family.claims_gguf(config))
            : architecture == family.name || architecture == family.alias;
    if (matches && !architecture.empty()) return family;
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", family.name);
  }
  base::fail("{}: the model family {} is not supported; the supported ones are {}",
             config.keys().source(), checkpoint::printable(architecture), supported);
}

}  // namespace larder::families
