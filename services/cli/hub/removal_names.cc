#include "services/cli/hub/removal_names.h"

#include <algorithm>

#include "services/cli/hub/cache.h"
#include "services/cli/hub/environment.h"
#include "services/cli/hub/file_choice.h"
#include "services/cli/hub/holdings.h"
#include "services/cli/hub/ollama.h"
#include "shared/base/spelling.h"

namespace larder::cli {
namespace {

bool equal_but_for_case(std::string_view one, std::string_view other) {
  return base::lower_case(one) == base::lower_case(other);
}

std::optional<std::string> find_cached_repo(const std::string& typed) {
  std::optional<std::string> found;
  for (const std::string& repo : list_cached_repos(hub_cache_folder())) {
    if (repo == typed) return repo;
    if (equal_but_for_case(repo, typed)) found = repo;
  }
  return found;
}

bool is_meant(const HubName& name, const RepoHoldings& repo, const Holding& holding) {
  if (!name.path.empty()) return !holding.stem.empty() && holding.stem == stem_of(name.path);
  if (name.quantization.empty()) return holding.stem.empty();
  return equal_but_for_case(holding.name, fmt::format("{}:{}", repo.repo, name.quantization)) ||
         (!holding.stem.empty() && equal_but_for_case(holding.stem, stem_of(name.quantization)));
}

std::optional<std::string> match_holding(const HubName& name, const RepoHoldings& repo) {
  std::vector<Holding> matches = repo.holdings;
  std::erase_if(matches, [&](const Holding& each) { return !is_meant(name, repo, each); });
  if (matches.empty() && name.path.empty() && name.quantization.empty()) {
    matches = repo.holdings;
    std::erase_if(matches,
                  [](const Holding& each) { return each.kind == Holding::Kind::kProjector; });
    const RepoCache cache(hub_cache_folder(), {.repo = repo.repo});
    if (matches.size() == 1 && matches.front().model != cache.peek_model()) return std::nullopt;
  }
  return matches.size() == 1 ? std::optional(matches.front().name) : std::nullopt;
}

void refuse_ollamas(const std::string& typed) {
  for (const OllamaName& known : list_ollama_names()) {
    for (const char* host : {"", "hf.co/"}) {
      const std::optional<OllamaName> name = parse_ollama_name(host + typed);
      if (!name || !equal_but_for_case(name->text(), known.text())) continue;
      base::fail("{0} is Ollama's, whose folder Larder only reads; run `ollama rm {0}`",
                 known.text());
    }
  }
}

}  // namespace

NamedHolding find_named_holding(const std::string& typed) {
  if (std::error_code unknown; std::filesystem::exists(typed, unknown)) {
    base::fail<base::UsageError>(
        "{} is a path here, and `larder rm` takes only the names that `larder list` shows{}", typed,
        find_cached_repo(typed) ? "; for the download, write hf.co/" + typed
                                : "; delete your own files with rm");
  }
  const HubName name = parse_hub_name(typed).value_or(HubName{.repo = typed});
  if (name.revision != "main")
    base::fail("that URL is of one revision, and `larder rm` removes all; name {}", name.repo);
  if (name.is_of_other_page)
    base::fail(
        "that URL is not of a model, and `larder rm` removes only whole ones; see `larder list`");
  std::string choices;
  if (const std::optional<std::string> cached = find_cached_repo(name.repo)) {
    const RepoHoldings repo = find_holdings(*cached);
    if (const auto holding = match_holding(name, repo)) return {*cached, *holding};
    for (const Holding& holding : repo.holdings) {
      if (holding.kind != Holding::Kind::kProjector)
        choices += fmt::format("\n  {}  ({})", holding.name, base::format_bytes(holding.bytes));
    }
  }
  refuse_ollamas(typed);
  if (choices.empty()) base::fail("'{}' is not downloaded; `larder list` shows the names", typed);
  base::fail("'{}' is not the whole name of one download; that repository has:{}", typed, choices);
}

}  // namespace larder::cli
