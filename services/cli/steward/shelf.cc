#include "services/cli/steward/shelf.h"

#include <malloc.h>

#include <algorithm>

#include "services/cli/hub/downloaded.h"
#include "services/cli/hub/hub.h"
#include "services/cli/steward/needs.h"
#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/base/log_text.h"
#include "shared/base/settings_table.h"
#include "shared/base/spelling.h"
#include "shared/families/model.h"
#include "shared/store/budget.h"
#include "shared/store/state_file.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostLoggedBytes = 512;

struct Inspected {
  Shelf::Item item;
  families::Model model;
};

// An empty name is the checkpoint's own.
Inspected inspect_model(const std::string& name, const fs::path& path, base::LoadOptions load) {
  take_ollamas_projector({.model = path}, load);
  const checkpoint::Checkpoint checkpoint = checkpoint::open(path);
  families::Model model = families::describe(checkpoint, load);
  return {
      {roster::make_card(name.empty() ? checkpoint.name : name, checkpoint, model), load.mmproj},
      std::move(model)};
}

// A folder's own name is its last part, unless it is a snapshot in the hub's cache.
std::string name_for(const std::string& model) {
  std::error_code none;
  if (fs::is_directory(model, none) || base::contains(model, "://")) return "";
  return fs::exists(model, none) ? fs::path(model).filename().string() : model;
}

}  // namespace

void check_for_several(const base::Settings& settings) {
  for (const std::string_view name :
       {"alias", "chat-template", "mirror", "mmproj", "rope-scaling", "trace", "workers"}) {
    const base::Setting& setting = base::find_setting(name);
    if (setting.print(settings) == setting.print({})) continue;
    if (name == "mmproj" && settings.load.mmproj == base::kNoProjector) continue;
    base::fail<base::UsageError>("`{}` is for one model, given as an argument or as `model`", name);
  }
}

Shelf::Shelf(const base::Settings& settings)
    : is_of_downloads_(settings.models.empty()), load_(settings.load) {
  if (!settings.state_dir.empty()) store::create_state_folder(settings.state_dir);
  for (const std::string& model : settings.models) add_listed(model, settings);
  look_again();
  if (items_.empty())
    base::log_warning(
        "no model is downloaded yet; one is served once `larder pull` has fetched it");
}

void Shelf::add_listed(const std::string& model, const base::Settings& settings) {
  base::BudgetOptions options = settings.budget();
  options.sizing.context.reset();  // which may be more than this one has
  const fs::path path = resolve_model_to_serve({.model = model}, load_, options, "");
  Inspected found = inspect_model(name_for(model), path, load_);
  const std::string& name = found.item.card.name;
  try {
    const base::Host host = base::inspect_host();
    fix_context(found.model, settings.budget(), store::memory_bound(settings.sizing(), host), host);
  } catch (const base::Error& error) {
    base::fail("{}: {}", name, error.what());
  }
  for (const Item& other : items_) {
    if (other.card.name == name) {
      base::fail<base::UsageError>("{} and {} would both be named '{}'; list a link to one of them",
                                   other.card.path, path.string(), name);
    }
  }
  items_.push_back(std::move(found.item));
}

void Shelf::look_again() {
  if (!is_of_downloads_) return;
  std::map<Download, std::optional<Item>> before = std::exchange(seen_, {});
  items_.clear();
  for (const Downloaded& found : find_downloaded()) {
    std::error_code gone;
    const Download download{found.name, found.path, fs::last_write_time(found.path, gone)};
    std::optional<Item>& item = seen_[download];
    if (const auto known = before.find(download); known != before.end()) {
      item = std::move(known->second);
    } else {
      try {
        item = inspect_model(found.name, found.path, load_).item;
      } catch (const std::exception& error) {
        base::log_debug("leaving out {}: {}", base::loggable(found.name, kMostLoggedBytes),
                        base::loggable(error.what(), kMostLoggedBytes));
      }
      ::malloc_trim(0);
    }
    if (item && items_.size() < base::kMaxModels) items_.push_back(*item);
  }
}

std::string Shelf::describe() const {
  return fmt::format("{} {}model{}", items_.size(), is_of_downloads_ ? "downloaded " : "",
                     items_.size() == 1 ? "" : "s");
}

}  // namespace larder::cli
