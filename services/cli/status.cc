#include <nlohmann/json.hpp>
#include <utility>

#include "services/cli/activity_words.h"
#include "services/cli/client/target.h"
#include "services/cli/terminal/output.h"
#include "services/cli/verbs.h"
#include "shared/base/json.h"
#include "shared/base/settings_flags.h"

namespace larder::cli {
namespace {

using base::format_bytes;

std::string row(std::string_view label, std::string_view value) {
  return fmt::format("{:9}{}\n", label, value);
}

std::string describe(const wire::ComputeStatus& compute) {
  return fmt::format("pid {} · {} · {} threads · context {} · parallel {}", compute.pid,
                     compute.isa, compute.threads, compute.context, compute.parallel);
}

std::string describe(const wire::GpuStatus& gpu) {
  if (gpu.state != "on") return gpu.reason.empty() ? gpu.state : gpu.state + " · " + gpu.reason;
  return fmt::format("{} · {} layers · {} experts · {} of {}", gpu.name, gpu.layers, gpu.experts,
                     format_bytes(gpu.bytes_used), format_bytes(gpu.bytes_total));
}

std::string describe(const wire::WorkerStatus& worker) {
  if (!worker.is_on) return fmt::format("{} · off · {}", worker.address, worker.reason);
  return fmt::format("{} · share {} · {} of {} experts in RAM · {} fallbacks", worker.address,
                     worker.share, worker.experts_resident, worker.experts, worker.fallbacks);
}

// A drive has an entry for each of its files.
std::string dropped_drive_rows(const wire::LoaderStatus& loader) {
  std::string rows;
  for (const wire::DriveStatus& drive : loader.drives) {
    const std::string line = row("drive", "off · " + drive.reason);
    if (!drive.is_on && rows.find(line) == std::string::npos) rows += line;
  }
  return rows;
}

std::string tier_rows(const wire::ComputeStatus& compute) {
  std::string rows;
  for (const wire::GpuStatus& gpu : compute.gpus)
    rows += row("gpu", fmt::format("{}:{} · {}", gpu.backend, gpu.number, describe(gpu)));
  for (const wire::WorkerStatus& worker : compute.workers) rows += row("worker", describe(worker));
  return rows;
}

std::string store_rows(const wire::LoaderStatus& loader) {
  return row("memory",
             fmt::format("{} · dense weights {} of {} loaded", format_bytes(loader.memory_bytes),
                         format_bytes(loader.dense_bytes_loaded),
                         format_bytes(loader.dense_bytes))) +
         row("experts",
             fmt::format("{} of {} in a cache of {} · {} hits · {} misses", loader.experts_resident,
                         loader.experts_total, format_bytes(loader.expert_cache_bytes), loader.hits,
                         loader.misses));
}

std::string damage_row(const wire::IntegrityStatus& found) {
  if (found.damaged_reads + found.repairs == 0) return "";
  return row("damage", fmt::format("{} bad reads · {} repairs in RAM · see the log",
                                   found.damaged_reads, found.repairs));
}

std::string draft_row(const InstanceStatus& status) {
  if (status.drafted == 0) return "";
  return row("drafts", fmt::format("{} of {} accepted · {}%", status.accepted, status.drafted,
                                   status.accepted * 100 / status.drafted));
}

std::string describe(const wire::LoaderStatus& loader) {
  return fmt::format("pid {} · {} · {} read", loader.pid, loader.io,
                     format_bytes(loader.bytes_read));
}

std::string activity_rows(const ActivityWords& words) {
  std::string rows = words.room.empty() ? "" : row("KV cache", words.room);
  for (std::string_view label = "requests"; const std::string& line : words.requests)
    rows += row(std::exchange(label, ""), line);
  return rows;
}

// Nothing for a server of one model, which is loaded.
std::string roster_rows(const InstanceStatus& status) {
  const base::Json models = base::parse_json(status.json, "/status").value("models", base::Json());
  if (models.is_null() || (models.size() == 1 && !status.model.empty())) return "";
  std::string rows;
  std::size_t unloaded = 0;
  for (const base::Json& model : models) {
    if (model.at("state") == "unloaded") {
      ++unloaded;
      continue;
    }
    rows += row(rows.empty() ? "models" : "",
                fmt::format("{} · {} · {} · {} requests", printable(model.value("id", "")),
                            model.value("state", ""), format_bytes(model.at("memory_bytes")),
                            model.value("requests", 0)));
  }
  if (unloaded > 0 || rows.empty())
    rows += row(rows.empty() ? "models" : "", fmt::format("{} to load on demand", unloaded));
  return rows;
}

std::string describe(const InstanceStatus& status, const std::string& url) {
  const auto& loader = status.loader;
  ActivityWords words(status.json);
  const auto service_row = [&](const char* name, const std::string& state) {
    return row(name, state + words.history[name]);
  };
  const std::string gateway =
      service_row("gateway", fmt::format("pid {} · {}", status.gateway_pid, url));
  const std::string version = words.version.empty() ? "" : row("version", words.version);
  if (status.model.empty()) return roster_rows(status) + version + gateway;
  return roster_rows(status) +
         row("model", fmt::format("{} · {}{}", status.model, status.ready ? "ready" : "not ready",
                                  words.trouble.empty() ? "" : " · " + words.trouble)) +
         version + gateway +
         service_row("compute", status.compute ? describe(*status.compute) : "down") +
         service_row("loader", loader ? describe(*loader) : "down") +
         (loader ? store_rows(*loader) + dropped_drive_rows(*loader) + damage_row(loader->integrity)
                 : "") +
         draft_row(status) + (status.compute ? tier_rows(*status.compute) : "") +
         activity_rows(words);
}

}  // namespace

void status(base::Command command, base::Arguments arguments) {
  bool json = false;
  Target target;
  command.options = {
      {"--json", "", "Print the gateway's /status", [&](const std::string&) { json = true; }},
  };
  target.add_options(command, "The gateway to ask");
  const auto settings = base::parse_settings(
      std::move(command), arguments,
      [](std::string_view name) { return name == "instance" || name == "api-key"; });
  if (!settings) return;
  const GatewayClient gateway =
      target.connect(target.url.empty() ? base::Instance::as_owner(settings->instance)
                                        : base::Instance(settings->instance),
                     settings->server.first_api_key());
  const InstanceStatus found = gateway.status();
  print_result(json ? found.json + "\n" : describe(found, gateway.url()));
}

}  // namespace larder::cli
