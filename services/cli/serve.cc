#include <algorithm>

#include "services/cli/client/target.h"
#include "services/cli/hub/hub.h"
#include "services/cli/steward/shelf.h"
#include "services/cli/steward/steward.h"
#include "services/cli/supervisor/claim.h"
#include "services/cli/supervisor/held_model.h"
#include "services/cli/supervisor/supervisor.h"
#include "services/cli/swapping/changes.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/progress.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/lifeline.h"
#include "shared/base/listener.h"
#include "shared/base/settings_file.h"
#include "shared/base/settings_flags.h"
#include "shared/store/segment.h"
#include "shared/tls/credentials.h"
#include "shared/wire/key.h"

namespace larder::cli {
namespace {

constexpr std::chrono::milliseconds kLoadingPollInterval(50);
constexpr std::chrono::milliseconds kReadyPollInterval(2);
constexpr std::chrono::seconds kLoadingPollPatience(1);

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
  const std::string url = tls::with_scheme(listener.url(), settings.server);
  const InstanceStatus status = wait_until_ready(
      supervisor, {url, settings.server.first_api_key(), trust_in(claim.instance())});
  claim.keep_segments();
  base::log_info("serving {} on {} port {}", printable(status.model), settings.server.host,
                 settings.server.port);
  print_address(supervisor, url);
}

[[noreturn]] void go_on(Supervisor& supervisor, const base::Settings& settings) {
  try {
    while (true) supervisor.step(kForever);
  } catch (const Stopped&) {
    if (settings.drain_s > 0 && !settings.load.share) supervisor.drain();  // until a second signal
    throw;
  }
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
  HeldModel held(settings);
  const std::optional<std::string> objection = held.check(instance, settings);
  const base::Listener listener = base::listen_on(settings.server.host, settings.server.port);
  settings.server.port = listener.port;
  check_stop_signals();
  if (objection) {
    base::log_info("replacing the weight segment, as {}", *objection);
    store::remove_segments(instance);
  }
  if (!keep_cache) claim.free_segments_at_the_end();

  using Names = std::vector<std::string>;
  Supervisor supervisor(
      claim, held,
      settings.load.share ? Names{"loader", "worker"} : Names{"loader", "compute", "gateway"},
      settings, std::move(record), listener.socket.get());
  if (!store::Segment::attach(instance, store::SegmentKind::kWeights))
    held.prefetch_samples(supervisor);
  held.forget_description();
  announce(supervisor, claim, settings, listener);
  go_on(supervisor, settings);
}

[[noreturn]] void supervise_several(base::Settings settings) {
  const base::Instance instance(settings.instance);
  Claim claim(instance);
  swap::Record record = first_record(settings);
  Shelf shelf(settings);
  const base::Listener listener =
      base::inherit_or_listen_on(settings.server.host, settings.server.port);
  settings.server.port = listener.port;
  check_stop_signals();
  claim.free_segments_at_the_end();
  // `memory` would not count what earlier starts have left.
  store::remove_segments(instance);
  store::remove_segments_of_parts(instance);

  Steward steward(shelf, settings);
  Supervisor supervisor(claim, steward, {"gateway"}, settings, std::move(record),
                        listener.socket.get());
  while (!supervisor.all_ready()) supervisor.step(kForever);
  base::log_info("serving {} on {} port {}", shelf.describe(), settings.server.host,
                 settings.server.port);
  base::notify("READY=1");
  print_address(supervisor, tls::with_scheme(listener.url(), settings.server));
  go_on(supervisor, settings);
}

// `prepare` checks the settings, and may change them.
void run_instance(base::Command command, base::Arguments arguments,
                  bool (*offered)(std::string_view name), void (*prepare)(base::Settings&)) {
  bool keep_cache = false;
  command.options = {{"--keep-cache", "", "Leave the cache in memory at exit, for a later start",
                      [&](const std::string&) { keep_cache = true; }}};
  std::optional<base::Settings> settings = base::parse_settings(command, arguments, offered);
  if (!settings) return;
  prepare(*settings);
  const bool is_several = settings->source.model.empty();
  if (is_several) check_for_several(*settings);
  if (is_several && keep_cache)
    base::fail<base::UsageError>("--keep-cache is for one model, given as an argument");
  base::start_logging("larder", settings->log_level);
  defer_stop_signals();
  try {
    if (is_several) supervise_several(*settings);
    supervise(*settings, keep_cache);
  } catch (const Stopped&) {
    base::log_info("stopped");
  }
}

// As for any setting, the command line wins over the file.
void choose_model_or_models(base::Settings& settings) {
  if (settings.source.model.empty() || settings.models.empty()) return;
  const base::Settings filed =
      settings.file.empty() ? base::Settings() : base::read_settings_file(settings.file);
  if (filed.source.model.empty() == filed.models.empty())
    base::fail<base::UsageError>("give one model or `models`, and not both");
  if (filed.models.empty()) {
    settings.source.model.clear();
  } else {
    settings.models.clear();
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
        choose_model_or_models(settings);
        if (base::Instance(settings.instance).is_part())
          base::fail<base::UsageError>("an instance's name has no '{}'", base::Instance::kPartMark);
        base::require_api_key_off_loopback(settings.server);
        wire::check_worker_key(settings.workers);
        tls::load_credentials(settings.server);  // before a download
      });
}

void worker(base::Command command, base::Arguments arguments) {
  run_instance(std::move(command), arguments, suits_worker, [](base::Settings& settings) {
    if (settings.source.model.empty()) {
      base::fail<base::UsageError>(
          "larder worker needs a model, as an argument or in the --config file");
    }
    settings.load.share = settings.load.share.value_or(base::Share());
    settings.trace.clear();
    wire::key_for(settings.server.host, settings.workers.key_file);
  });
}

}  // namespace larder::cli
