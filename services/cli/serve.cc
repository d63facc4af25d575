#include <malloc.h>

#include <algorithm>

#include "services/cli/client/gateway_client.h"
#include "services/cli/hub/hub.h"
#include "services/cli/supervisor/claim.h"
#include "services/cli/supervisor/supervisor.h"
#include "services/cli/swapping/changes.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/progress.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/host.h"
#include "shared/base/listener.h"
#include "shared/base/settings_flags.h"
#include "shared/families/identity.h"
#include "shared/families/model.h"
#include "shared/mirror/copies.h"
#include "shared/policy/trace_writer.h"
#include "shared/store/state_file.h"
#include "shared/store/weight_segment.h"
#include "shared/wire/key.h"

namespace larder::cli {
namespace {

constexpr std::chrono::milliseconds kLoadingPollInterval(50);
constexpr std::chrono::milliseconds kReadyPollInterval(2);
constexpr std::chrono::seconds kLoadingPollPatience(1);

std::optional<std::string> object_to(const store::WeightSegment& kept,
                                     const base::BudgetOptions& options) try {
  if (store::plan_budget(kept.model(), options, kept.host()).streamed != kept.layout().streamed)
    return "it was made with another memory, and other dense weights stream";
  kept.plan_budget(options);
  if (auto reason = kept.objection()) return reason;
  return kept.find_other_file();
} catch (const base::Error& error) {
  return error.what();
}

// Throws before anything is changed. Returns why a kept cache must go, if it must: left to the
// loader, compute might attach to it first.
std::optional<std::string> check_model(const base::Instance& instance,
                                       const base::Settings& settings,
                                       const families::Model& model) {
  for (const std::string& folder : settings.source.mirrors) mirror::check(folder, model);
  if (!settings.state_dir.empty()) store::create_state_folder(settings.state_dir);
  if (!settings.trace.empty()) {
    const policy::TraceWriter check(settings.trace, model.own_expert_layers(),
                                    most_experts(model.plan));
  }
  base::Host host = base::inspect_host();
  std::optional<std::string> reason;
  if (auto kept = store::Segment::attach(instance, store::SegmentKind::kWeights)) {
    host.available_bytes = std::min(host.ram_bytes, host.available_bytes + kept->taken_bytes());
    reason = store::WeightSegment::mismatch(*kept, model);
    if (!reason) reason = object_to({std::move(*kept), model}, settings.budget());
    if (!reason) return std::nullopt;
  }
  store::plan_budget(model, settings.budget(), host);
  return reason;
}

std::optional<InstanceStatus> try_status(const GatewayClient& gateway) {
  try {
    return gateway.status(kLoadingPollPatience);
  } catch (const NetworkError&) {
    return std::nullopt;  // the gateway is busy or dead, and the latter is the supervisor's to see
  }
}

InstanceStatus wait_until_ready(Supervisor& supervisor, const GatewayClient& gateway) {
  Progress progress("loading the dense weights", Progress::Unit::kBytes);
  while (true) {
    supervisor.step(supervisor.all_ready() ? kReadyPollInterval : kLoadingPollInterval);
    if (!supervisor.gateway_ready()) continue;
    const std::optional<InstanceStatus> status = try_status(gateway);
    if (!status || !status->loader) continue;
    if (status->ready && supervisor.all_ready()) return *status;
    progress.show(status->loader->dense_bytes_loaded, status->loader->dense_bytes);
  }
}

// The drive is idle while the gateway reads the tokenizer. This takes turns with the supervisor and
// has no thread, since one that was allocating at a fork could leave the child stuck.
void prefetch_samples(Supervisor& supervisor, const families::Model& model) {
  constexpr std::size_t kSamplesAStep = 64;
  std::size_t asked = 0;
  families::prefetch_samples(model, [&] {
    if (asked++ % kSamplesAStep == 0) supervisor.step(std::chrono::milliseconds(0));
    return !supervisor.all_ready();
  });
}

void print_address(Supervisor& supervisor, const std::string& address) {
  while (!can_write(STDOUT_FILENO)) supervisor.step(kLoadingPollInterval);
  print_result(address + "\n");
}

void announce(Supervisor& supervisor, Claim& claim, const base::Settings& settings,
              const base::Listener& listener) {
  if (settings.load.share) {
    while (!supervisor.all_ready()) supervisor.step(kForever);
    claim.keep_segments();
    base::log_info("serving the share {} on {} port {}", base::print_share(*settings.load.share),
                   settings.server.host, settings.server.port);
    return print_address(supervisor, listener.url().substr(std::string_view("http://").size()));
  }
  const InstanceStatus status =
      wait_until_ready(supervisor, {listener.url(), settings.server.first_api_key()});
  claim.keep_segments();
  base::log_info("serving {} on {} port {}", printable(status.model), settings.server.host,
                 settings.server.port);
  print_address(supervisor, listener.url());
}

// Whatever ends it, the objects here stop the services and then clean up.
[[noreturn]] void supervise(base::Settings settings, bool keep_cache) {
  const base::Instance instance(settings.instance);
  Claim claim(instance);
  swap::Record record = first_record(settings);
  const std::filesystem::path path =
      resolve_model_to_serve(settings.source, settings.load, settings.budget(), settings.state_dir);
  // Ollama names a blob by its hash, which tells a client nothing.
  if (settings.alias.empty() && path.filename().string().starts_with("sha256-") &&
      !std::filesystem::exists(settings.source.model)) {
    settings.alias = settings.source.model;
  }
  settings.source.model = path;
  take_ollamas_projector(settings.source, settings.load);
  families::Model model;
  checkpoint::Holder holder(settings.source, [&](const checkpoint::Checkpoint& checkpoint) {
    model = families::describe(checkpoint, settings.load);
  });
  const std::optional<std::string> objection = check_model(instance, settings, model);
  const base::Listener listener = base::listen_on(settings.server.host, settings.server.port);
  settings.server.port = listener.port;
  check_stop_signals();
  if (objection) {
    base::log_info("replacing the weight segment, as {}", *objection);
    store::remove_segments(instance);
  }
  if (!keep_cache) claim.free_segments_at_the_end();

  Supervisor supervisor(claim, holder, settings, std::move(record), listener.socket.get());
  if (!store::Segment::attach(instance, store::SegmentKind::kWeights))
    prefetch_samples(supervisor, model);
  model = {};
  ::malloc_trim(0);  // a large model's catalog would take up the supervisor's whole allowance
  announce(supervisor, claim, settings, listener);
  try {
    while (true) supervisor.step(kForever);
  } catch (const Stopped&) {
    if (settings.drain_s > 0 && !settings.load.share) supervisor.drain();  // until a second signal
    throw;
  }
}

// `prepare` checks the settings, and may change them.
void run_instance(base::Command command, base::Arguments arguments,
                  bool (*offered)(std::string_view name), void (*prepare)(base::Settings&)) {
  bool keep_cache = false;
  command.options = {{"--keep-cache", "", "Leave the cache in memory at exit, for a later start",
                      [&](const std::string&) { keep_cache = true; }}};
  std::optional<base::Settings> settings = base::parse_settings(command, arguments, offered);
  if (!settings) return;
  if (settings->source.model.empty()) {
    base::fail<base::UsageError>("{} needs a model, as an argument or in the --config file",
                                 command.name);
  }
  prepare(*settings);
  base::start_logging("larder", settings->log_level);
  defer_stop_signals();
  try {
    supervise(*settings, keep_cache);
  } catch (const Stopped&) {
    base::log_info("stopped");
  }
}

bool suits_worker(std::string_view name) {
  constexpr std::string_view kOffered[] = {
      "model",      "mirror",       "instance",     "host",    "port",          "share",
      "worker-key", "memory",       "expert-cache", "threads", "prefill-chunk", "state-dir",
      "watchdog",   "read-timeout", "isa",          "io",      "log-level"};
  return std::ranges::count(kOffered, name) > 0;
}

}  // namespace

void serve(base::Command command, base::Arguments arguments) {
  run_instance(
      std::move(command), arguments, [](std::string_view name) { return name != "share"; },
      [](base::Settings& settings) {
        if (settings.load.share)
          base::fail<base::UsageError>("with `share`, the verb is `larder worker`");
        base::require_api_key_off_loopback(settings.server);
        wire::check_worker_key(settings.workers);
      });
}

void worker(base::Command command, base::Arguments arguments) {
  run_instance(std::move(command), arguments, suits_worker, [](base::Settings& settings) {
    settings.load.share = settings.load.share.value_or(base::Share());
    settings.trace.clear();
    wire::key_for(settings.server.host, settings.workers.key_file);
  });
}

}  // namespace larder::cli
