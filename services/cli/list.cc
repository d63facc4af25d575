#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "services/cli/hub/cache.h"
#include "services/cli/hub/downloaded.h"
#include "services/cli/hub/environment.h"
#include "services/cli/hub/holdings.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/table.h"
#include "services/cli/verbs.h"
#include "shared/base/json.h"
#include "shared/base/log.h"
#include "shared/base/spelling.h"
#include "shared/families/model.h"
#include "shared/roster/card.h"

namespace larder::cli {
namespace {

struct Listed {
  Holding holding;
  bool is_ollamas = false;
  std::optional<roster::Card> card;  // if Larder can serve it
  std::string problem;               // if not
};

std::vector<Listed> gather_downloads() {
  std::vector<Listed> all;
  for (const std::string& repo : list_cached_repos(hub_cache_folder())) {
    try {
      for (Holding& holding : find_holdings(repo).holdings) {
        if (holding.kind != Holding::Kind::kProjector) all.push_back({std::move(holding)});
      }
    } catch (const std::exception& error) {
      print_note(fmt::format("larder: {} is left out: {}", repo, error.what()));
    }
  }
  for (const Downloaded& model : find_downloaded()) {
    if (!model.is_ollamas) continue;
    Holding holding{model.name, Holding::Kind::kModel, model.path};
    holding.files = {model.path};
    holding.measure();
    all.push_back({std::move(holding), true});
  }
  return all;
}

void read_headers(Listed& listed) try {
  const Holding& holding = listed.holding;
  if (holding.kind == Holding::Kind::kUnfinished) base::fail("the download is unfinished");
  if (holding.kind != Holding::Kind::kModel) base::fail("no model that Larder reads");
  const checkpoint::Checkpoint checkpoint = checkpoint::open(holding.model);
  listed.card = roster::make_card(holding.name, checkpoint, families::describe(checkpoint));
} catch (const std::exception& error) {
  listed.problem = error.what();
}

std::string age_in_words(std::int64_t seconds) {
  constexpr std::int64_t kHour = 3600, kDay = 24 * kHour;
  constexpr std::pair<std::int64_t, const char*> kUnits[] = {
      {365 * kDay, "year"}, {30 * kDay, "month"}, {7 * kDay, "week"},
      {kDay, "day"},        {kHour, "hour"},      {60, "minute"}};
  for (const auto& [length, unit] : kUnits) {
    if (const std::int64_t count = seconds / length; count > 0)
      return fmt::format("{} {}{} ago", count, unit, count == 1 ? "" : "s");
  }
  return "just now";
}

std::string use_in_words(const Listed& listed) {
  if (!listed.card)
    return listed.holding.kind == Holding::Kind::kModel ? "cannot be served" : listed.problem;
  return fmt::format("{}{}{}", roster::name_of(listed.card->task),
                     listed.card->sees ? ", images" : "", listed.card->hears ? ", sound" : "");
}

void print_downloads(const std::vector<Listed>& all) {
  std::vector<TableRow> rows = {{"NAME", "SIZE", "MODIFIED", "FROM", "USE"}};
  bool any_is_refused = false;
  for (const Listed& listed : all) {
    const Holding& holding = listed.holding;
    rows.push_back(
        {holding.name, base::format_bytes(holding.bytes),
         holding.modified_s > 0 ? age_in_words(std::time(nullptr) - holding.modified_s) : "-",
         listed.is_ollamas ? "Ollama" : "hub", use_in_words(listed)});
    any_is_refused |= holding.kind == Holding::Kind::kModel && !listed.card;
  }
  print_result(format_table(std::move(rows)));
  if (any_is_refused) print_note("`larder doctor NAME` says why a model cannot be served.");
}

base::Json download_to_json(const Listed& listed) {
  const Holding& holding = listed.holding;
  const auto& card = listed.card;
  const base::Json none;
  return {{"name", holding.name},
          {"path", holding.model.empty() ? none : base::Json(holding.model.string())},
          {"bytes", holding.bytes},
          {"modified", holding.modified_s},
          {"source", listed.is_ollamas ? "ollama" : "hub"},
          {"servable", card.has_value()},
          {"problem", card ? none : base::Json(listed.problem)},
          {"task", card ? base::Json(roster::name_of(card->task)) : none},
          {"family", card ? base::Json(card->family) : none},
          {"parameters", card ? base::Json(card->parameters) : none}};
}

}  // namespace

void list_models(base::Command command, base::Arguments arguments) {
  std::string part;
  bool json = false;
  command.options = {{"text", "TEXT", "Only the names that contain this",
                      [&](const std::string& text) { part = base::lower_case(text); }},
                     {"--json", "", "Print JSON, with paths and reasons",
                      [&](const std::string&) { json = true; }}};
  if (!base::parse_command_line(command, arguments)) return;
  base::start_logging("larder", base::LogLevel::kError);
  std::vector<Listed> all = gather_downloads();
  const auto name_of = [](const Listed& each) { return base::lower_case(each.holding.name); };
  std::erase_if(all, [&](const Listed& each) { return !base::contains(name_of(each), part); });
  std::ranges::stable_sort(all, {}, name_of);
  for (Listed& listed : all) read_headers(listed);
  if (json) {
    base::Json models = base::Json::array();
    for (const Listed& listed : all) models.push_back(download_to_json(listed));
    return print_result(base::dump_json({{"models", models}}, 2) + "\n");
  }
  print_downloads(all);
  if (all.empty() && part.empty())
    print_note("Nothing is downloaded; `larder help pull` says how.");
}

}  // namespace larder::cli
