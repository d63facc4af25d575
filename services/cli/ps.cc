#include <algorithm>
#include <nlohmann/json.hpp>

#include "services/cli/client/target.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/table.h"
#include "services/cli/verbs.h"
#include "shared/base/json.h"
#include "shared/base/settings_flags.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

struct Loaded {
  std::string place;  // the instance's name, or the URL
  ServedModel model;
  std::optional<double> cached;  // the share of its experts that are in RAM
  std::string processor = "CPU";
};

void add_loaded(const std::string& place, GatewayClient gateway, std::vector<Loaded>& all) {
  for (const ServedModel& model : gateway.status().models) {
    if (model.state == "unloaded") continue;
    gateway.use_model(model.id);
    const InstanceStatus status = gateway.status();
    Loaded& loaded = all.emplace_back(place, model);
    if (status.loader && status.loader->experts_total > 0)
      loaded.cached = 1.0 * status.loader->experts_resident / status.loader->experts_total;
    if (!status.compute) continue;
    for (const wire::GpuStatus& gpu : status.compute->gpus) {
      if (gpu.state == "on") loaded.processor += fmt::format("+{}:{}", gpu.backend, gpu.number);
    }
  }
}

// One that cannot be asked must not hide the others.
std::vector<Loaded> ask_every_instance(const std::string& api_key) {
  std::vector<std::string> names = base::Instance::find_running();
  // To ask a system service, root becomes its user for good.
  std::ranges::stable_partition(
      names, [](const std::string& name) { return base::Instance(name).any_service_runs(); });
  std::vector<Loaded> all;
  for (const std::string& name : names) {
    try {
      if (name.starts_with("private-"))
        base::fail("it belongs to a `larder chat`, `run` or `bench`");
      const auto instance = base::Instance::as_owner(name);
      // A worker's has no gateway.
      if (std::filesystem::exists(instance.url_path()))
        add_loaded(name, Target().connect(instance, api_key), all);
    } catch (const base::Error& error) {
      print_note(fmt::format("larder: instance '{}' is left out: {}", name, error.what()));
    }
  }
  return all;
}

void print_loaded(const std::vector<Loaded>& all) {
  std::vector<TableRow> rows = {
      {"NAME", "SIZE", "MEMORY", "EXPERTS", "PROCESSOR", "CONTEXT", "REQUESTS", "INSTANCE"}};
  for (const auto& [place, model, cached, processor] : all) {
    const std::string experts =
        cached ? fmt::format("{}% cached", static_cast<int>(*cached * 100)) : "-";
    rows.push_back({model.id, base::format_bytes(model.bytes),
                    base::format_bytes(model.memory_bytes),
                    model.state == "loaded" ? experts : model.state, processor,
                    model.context > 0 ? std::to_string(model.context) : "-",
                    std::to_string(model.requests), place});
  }
  print_result(format_table(std::move(rows)));
}

void print_loaded_as_json(const std::vector<Loaded>& all) {
  base::Json models = base::Json::array();
  for (const auto& [place, model, cached, processor] : all) {
    models.push_back({{"name", model.id},
                      {"instance", place},
                      {"state", model.state},
                      {"task", model.task},
                      {"bytes", model.bytes},
                      {"memory_bytes", model.memory_bytes},
                      {"experts_cached", cached ? base::Json(*cached) : base::Json()},
                      {"processor", processor},
                      {"context", model.context},
                      {"requests", model.requests}});
  }
  print_result(base::dump_json({{"models", models}}, 2) + "\n");
}

}  // namespace

void list_loaded(base::Command command, base::Arguments arguments) {
  bool json = false;
  Target target;
  command.options = {{"--json", "", "Print JSON", [&](const std::string&) { json = true; }}};
  target.add_options(command, "The one server to ask");
  const auto settings = base::parse_settings(
      std::move(command), arguments,
      [](std::string_view name) { return name == "instance" || name == "api-key"; });
  if (!settings) return;
  const std::string key = settings->server.first_api_key();
  const bool names_instance =
      !settings->file.empty() || std::ranges::any_of(arguments, [](std::string_view word) {
        return word.starts_with("--instance");
      });
  std::vector<Loaded> all;
  if (!target.url.empty()) {
    add_loaded(target.url, target.connect(base::Instance(settings->instance), key), all);
  } else if (names_instance) {
    add_loaded(settings->instance,
               target.connect(base::Instance::as_owner(settings->instance), key), all);
  } else {
    all = ask_every_instance(key);
  }
  json ? print_loaded_as_json(all) : print_loaded(all);
}

}  // namespace larder::cli
