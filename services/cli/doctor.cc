#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "services/cli/diagnosis/findings.h"
#include "services/cli/hub/environment.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/error.h"
#include "shared/base/json.h"
#include "shared/base/settings_flags.h"

namespace larder::cli {
namespace {

const char* name_of(Level level) {
  return std::array{"ok", "warning", "problem"}.at(static_cast<std::size_t>(level));
}

std::string table(const Findings& findings) {
  std::string text;
  for (const Finding& finding : findings) {
    text += fmt::format("{:9}{:15}{}\n", name_of(finding.level), finding.topic, finding.text);
    if (finding.level != Level::kOk)
      text += fmt::format("{0:24}cost: {1}\n{0:24}mend: {2}\n", "", finding.cost, finding.remedy);
  }
  return text;
}

std::string to_json(const Findings& findings) {
  base::Json list = base::Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"topic", finding.topic},
                    {"level", name_of(finding.level)},
                    {"text", finding.text},
                    {"cost", finding.cost},
                    {"remedy", finding.remedy}});
  }
  return base::dump_json({{"findings", list}}, 2) + "\n";
}

bool suits_doctor(std::string_view name) {
  constexpr std::string_view kOffered[] = {"model",   "mirror", "instance", "memory",
                                           "context", "isa",    "gpu"};
  return std::ranges::count(kOffered, name) > 0;
}

}  // namespace

void doctor(base::Command command, base::Arguments arguments) {
  bool verify = false, strict = false, json = false;
  command.options = {
      {"--verify", "", "Read the whole model, against the hub's hashes, and its mirrors",
       [&](const std::string&) { verify = true; }},
      {"--strict", "", "Fail on a warning too", [&](const std::string&) { strict = true; }},
      {"--json", "", "Print JSON", [&](const std::string&) { json = true; }}};
  const auto settings = base::parse_settings(std::move(command), arguments, suits_doctor);
  if (!settings) return;
  if (verify && settings->source.model.empty())
    base::fail<base::UsageError>("--verify needs a model");
  defer_stop_signals();
  Findings findings;
  examine_machine(settings->budget(), settings->isa, findings);
  if (settings->source.model.empty()) {
    examine_drive(hub_cache_folder(), findings);
  } else {
    examine_model(base::Instance(settings->instance), settings->source, settings->load,
                  settings->budget(), verify, findings);
  }
  print_result(json ? to_json(findings) : table(findings));
  const auto problems = std::ranges::count(findings, Level::kProblem, &Finding::level);
  const auto warnings = std::ranges::count(findings, Level::kWarning, &Finding::level);
  if (problems > 0 || (strict && warnings > 0))
    base::fail("problems: {}; warnings: {}", problems, warnings);
}

}  // namespace larder::cli
