#include "services/cli/hub/downloaded.h"

#include <algorithm>

#include "services/cli/hub/cache.h"
#include "services/cli/hub/environment.h"
#include "services/cli/hub/ollama.h"
#include "shared/base/log.h"
#include "shared/base/spelling.h"

namespace larder::cli {
namespace {

template <typename Read>
void read_if_possible(const Read& read) try {
  read();
} catch (const std::exception& error) {
  base::log_debug("{}", error.what());
}

void add_cached(const std::string& repo, std::vector<Downloaded>& found) {
  for (CachedModel& model : RepoCache(hub_cache_folder(), {.repo = repo}).models())
    found.push_back({std::move(model.name), std::move(model.path)});
}

// A name that could be the hub's is first looked for in its cache, and then among Ollama's copies
// of the hub's models.
bool means_another(const std::string& text) {
  const std::optional<HubName> name = parse_hub_name(text);
  if (!name) return false;
  if (RepoCache(hub_cache_folder(), *name).peek_model()) return true;
  const std::optional<OllamaName> copy = parse_ollama_name("hf.co/" + text);
  return !name->has_host && copy && find_ollama_model(*copy);
}

void add_ollamas(const OllamaName& name, std::vector<Downloaded>& found) {
  std::string text = name.text();
  if (means_another(text))
    text = fmt::format("{}/{}/{}:{}", name.host, name.space, name.model, name.tag);
  if (means_another(text)) return;
  if (auto blob = find_ollama_model(name)) found.push_back({text, std::move(*blob), true});
}

}  // namespace

std::vector<Downloaded> find_downloaded() {
  std::vector<Downloaded> found;
  read_if_possible([&] {
    for (const std::string& repo : list_cached_repos(hub_cache_folder()))
      read_if_possible([&] { add_cached(repo, found); });
  });
  for (const OllamaName& name : list_ollama_names())
    read_if_possible([&] { add_ollamas(name, found); });
  std::ranges::sort(found, {}, [](const Downloaded& each) {
    return std::pair(base::lower_case(each.name), each.name);
  });
  return found;
}

}  // namespace larder::cli
