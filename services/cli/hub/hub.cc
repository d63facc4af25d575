#include "services/cli/hub/hub.h"

#include <algorithm>

#include "services/cli/hub/cache.h"
#include "services/cli/hub/checksums.h"
#include "services/cli/hub/download.h"
#include "services/cli/hub/environment.h"
#include "services/cli/hub/ollama.h"
#include "services/cli/hub/skeleton.h"
#include "services/cli/terminal/output.h"
#include "shared/base/host.h"
#include "shared/base/spelling.h"
#include "shared/checkpoint/input_file.h"
#include "shared/checkpoint/projectors.h"
#include "shared/families/model.h"
#include "shared/families/senses.h"
#include "shared/store/budget.h"
#include "shared/store/state_file.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kMostTemplateBytes = 8 * base::kMiB;

// The repository cannot be reached, so its name may have been meant as something else.
class NoRepo : public base::Error {
 public:
  using Error::Error;
};

std::optional<HubName> parse_name_on_main(const std::string& model) {
  std::optional<HubName> name = parse_hub_name(model);
  if (name && name->revision != "main") {
    base::fail(
        "that URL is of the revision '{:.80}', and Larder follows only main. Name {}, or "
        "serve the folder that `hf download --revision` prints",
        name->revision, name->repo);
  }
  return name;
}

std::optional<fs::path> find_in_ollama(const std::string& model) {
  const std::optional<OllamaName> name = parse_ollama_name(model);
  std::optional<fs::path> blob = name ? find_ollama_model(*name) : std::nullopt;
  if (blob) print_note(fmt::format("Using Ollama's copy of {}", name->text()));
  return blob;
}

// Under the names that `ollama pull` would have been given for it.
std::optional<fs::path> find_in_ollama(const HubName& name) try {
  if (name.path.ends_with('/')) return std::nullopt;
  const std::string start = "hf.co/" + name.repo;
  if (!name.path.empty()) return find_in_ollama(start + ":" + name.path);
  if (!name.quantization.empty()) return find_in_ollama(start + ":" + name.quantization);
  if (auto blob = find_in_ollama(start)) return blob;
  return find_in_ollama(fmt::format("{}:{}", start, kDefaultQuantization));
} catch (const base::Error& error) {
  print_note(error.what());  // the hub has it too
  return std::nullopt;
}

// What is free now says little about the time when the download has ended.
void check_memory(const families::Model& model, const base::BudgetOptions& options) {
  base::Host host = base::inspect_host();
  host.available_bytes = host.ram_bytes;
  store::plan_budget(model, options, host);
}

// Throws if the weights are not worth fetching, and gives their towers. An empty one takes any.
using Judge = std::function<families::Senses(Skeleton&)>;

Judge judge_by(const CheckpointCheck& check) {
  return [check](Skeleton& skeleton) { return skeleton.describe({}, check).senses; };
}

// Takes out of `choice` a projector that would not be used.
void check_headers(Skeleton& skeleton, const Judge& judge, FileChoice& choice) try {
  print_note(fmt::format("Reading the headers of {}", skeleton.remote().name()));
  const families::Senses senses = judge(skeleton);
  if (choice.entry.empty() || choice.for_towers.empty()) return;
  const fs::path projector = choice.for_towers.front();
  if (senses.vision && senses.vision->files.front().path.filename() == projector.filename()) return;
  if (senses.is_refused) print_note("The model will take no images, as " + senses.why_blind);
  choice.for_towers.clear();
} catch (const NoRanges&) {
  print_note("The server sends only whole files, so the model cannot be checked first");
} catch (const Unservable& error) {
  base::fail("{}\nNo weights were downloaded. `larder pull --no-check` gets them all the same.",
             error.what());
}

fs::path pull_from_hub(const HubName& name, const Judge& judge) {
  const RepoCache cache(hub_cache_folder(), name);
  if (hub_is_offline()) {
    if (const auto model = cache.find_model(/*can_ask_hub=*/false)) return *model;
    base::fail<NoRepo>("{}{}{} is not in {}, and HF_HUB_OFFLINE is set{}", name.repo,
                       name.quantization.empty() ? "" : ":", name.quantization,
                       hub_cache_folder().string(), cache.list_models());
  }
  std::optional<Skeleton> skeleton;
  try {
    skeleton.emplace(name);
  } catch (const base::Error& error) {
    base::fail<NoRepo>("{}{}", error.what(), cache.list_models());
  }
  RemoteRepo& remote = skeleton->remote();
  FileChoice choice = skeleton->choose();
  bool lacks_weights = false;
  for (const std::string& file : choice.all_files()) {
    const Blob& blob = remote.listing().at(file);
    if (blob.hash.empty())
      base::fail("the hub gives no valid hash for {}; a gated model needs HF_TOKEN", file);
    lacks_weights |= holds_weights(file) && !cache.has(blob);
  }
  if (judge && lacks_weights) check_headers(*skeleton, judge, choice);

  const std::vector<std::string> files = choice.all_files();
  std::vector<WantedFile> wanted;
  wanted.reserve(files.size());
  for (const std::string& file : files) wanted.push_back({file, skeleton->copy_of(file)});
  download(remote, cache, wanted);
  for (const std::string& file : files)
    cache.link(remote.commit(), file, remote.listing().at(file).hash);
  cache.set_main(remote.commit());
  const fs::path snapshot = cache.snapshot(remote.commit());
  fs::path model = choice.entry.empty() ? snapshot : snapshot / choice.entry;
  keep_checksums(model);
  return model;
}

// A hub name's tag is a weight type, so a name with another may be from Ollama's library.
std::string advice_for(const std::string& model, const HubName& name) {
  const std::optional<OllamaName> other = parse_ollama_name(model);
  if (!other || name.has_host || model.find(':') == std::string::npos ||
      !checkpoint::quantization_in(other->tag).empty()) {
    return "";
  }
  return "\nIf the name is Ollama's: " + advise_on_ollama(*other);
}

fs::path resolve(const std::string& model, const Judge& judge) {
  if (const auto local = find_local_model(model)) return *local;
  const HubName name = parse_hub_name(model).value();
  try {
    return pull_from_hub(name, judge);
  } catch (const NoRepo& error) {
    if (auto cached = RepoCache(hub_cache_folder(), name).find_model(/*can_ask_hub=*/false))
      return *cached;
    if (name.has_host) throw;
    base::fail("{} is no file or folder here, and as a hub name: {}{}", model, error.what(),
               advice_for(model, name));
  }
}

}  // namespace

fs::path pull_model(const std::string& model, Check check) {
  const std::optional<HubName> name = parse_name_on_main(model);
  if (!name) {
    if (const auto blob = find_in_ollama(model)) return *blob;
    const std::optional<OllamaName> other = parse_ollama_name(model);
    base::fail<base::UsageError>("'{}' is not org/repo, org/repo:Q4_K_M or a model page's URL{}",
                                 model, other ? ". " + advise_on_ollama(*other) : "");
  }
  // A plain org/repo is a request for the hub's files, in the cache.
  if (name->has_host) {
    if (const auto blob = find_in_ollama(*name)) return *blob;
  }
  try {
    return pull_from_hub(*name, check == Check::kHeaders ? judge_by({}) : Judge());
  } catch (const NoRepo& error) {
    if (const auto blob = name->has_host ? std::nullopt : find_in_ollama(model)) return *blob;
    base::fail("{}{}", error.what(), advice_for(model, *name));
  }
}

std::optional<fs::path> find_local_model(const std::string& model) {
  // Links stay: in the hub's cache they carry the names by which shards find each other.
  if (std::error_code error; fs::exists(model, error) || error == std::errc::permission_denied)
    return fs::absolute(model);
  const std::optional<HubName> name = parse_name_on_main(model);
  const bool names_file = base::lower_case(model).ends_with(".gguf") &&
                          model.find(':') == std::string::npos && !(name && name->has_host);
  if (names_file) base::fail("{}: no such file or folder", model);
  if (name) {
    if (auto cached = RepoCache(hub_cache_folder(), *name).find_model(!hub_is_offline()))
      return cached;
    if (auto blob = find_in_ollama(*name)) return blob;
    return name->has_host ? std::nullopt : find_in_ollama(model);
  }
  if (auto blob = find_in_ollama(model)) return blob;
  if (const auto other = parse_ollama_name(model)) {
    base::fail("{}: no such file or folder, and Ollama has not downloaded it. {}", model,
               advise_on_ollama(*other));
  }
  base::fail("{}: {}", model,
             model.find("://") == std::string::npos
                 ? "no such file or folder"
                 : "that is not the URL of a model on huggingface.co");
}

fs::path resolve_model(const std::string& model, const CheckpointCheck& check) {
  return resolve(model, judge_by(check));
}

fs::path resolve_model_to_serve(const base::ModelSource& source, const base::LoadOptions& load,
                                const base::BudgetOptions& budget, const std::string& state_dir) {
  return resolve(source.model, [&](Skeleton& skeleton) {
    if (!load.share && !source.chat_template.empty())
      checkpoint::read_text(source.chat_template, kMostTemplateBytes, {});
    const families::Model model = skeleton.describe(load);
    check_memory(model, budget);
    if (!state_dir.empty()) store::create_state_folder(state_dir);
    return model.senses;
  });
}

void take_ollamas_projector(const base::ModelSource& source, base::LoadOptions& load) {
  const std::optional<fs::path> blob =
      load.mmproj.empty() && !load.share ? find_ollama_projector(source.model) : std::nullopt;
  if (!blob) return;
  const checkpoint::Checkpoint model = checkpoint::open(source.model);
  try {
    families::read_projector(model, checkpoint::open_projector(*blob, model), load);
    load.mmproj = *blob;
  } catch (const base::Error& error) {
    print_note(fmt::format("Ollama's projector for this model cannot be used: {}", error.what()));
  }
}

}  // namespace larder::cli
