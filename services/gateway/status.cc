#include "services/gateway/status.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "kernels/attention.h"
#include "services/gateway/api/document.h"
#include "services/gateway/health.h"
#include "shared/base/version.h"

namespace larder::gateway {
namespace {

std::string compute_json(const wire::ComputeStatus& status) {
  return fmt::format(R"({{"pid":{},"isa":{},"threads":{},"context":{},"parallel":{}}})", status.pid,
                     api::quote(status.isa), status.threads, status.context, status.parallel);
}

std::string conversations_json(const wire::ComputeLoad& load) {
  const auto tokens = [](std::uint64_t pages) { return pages * kernels::kPageKeys; };
  return fmt::format(
      R"({{"running":{},"waiting":{},"pages_total":{},"pages_in_use":{},"pages_cached":{},)"
      R"("tokens_total":{},"tokens_in_use":{},"tokens_cached":{}}})",
      load.running, load.waiting, load.pages_total, load.pages_in_use, load.pages_cached,
      tokens(load.pages_total), tokens(load.pages_in_use), tokens(load.pages_cached));
}

// Of all the answers that are at this stage, together.
std::string rate_json(const generation::Activities& activities, wire::Stage stage,
                      generation::Instant now) {
  double sum = 0;
  for (const generation::Activity& activity : activities) {
    if (activity.stage() == stage) sum += activity.tokens_per_second(now).value_or(0);
  }
  return sum > 0 ? fmt::format("{:.3f}", sum) : "null";
}

// Members of an object.
std::string activity_json(const generation::Activities& activities, const base::Tenant& caller) {
  const generation::Instant now = std::chrono::steady_clock::now();
  std::vector<std::string> own;
  for (const generation::Activity& activity : activities) {
    if (activity.origin().tenant == caller) own.push_back(activity.json(now));
  }
  return fmt::format(R"("tokens_per_second":{{"prefill":{},"decode":{}}},"requests":[{}],)"
                     R"("requests_of_other_keys":{})",
                     rate_json(activities, wire::Stage::kPrefill, now),
                     rate_json(activities, wire::Stage::kDecode, now), fmt::join(own, ","),
                     activities.size() - own.size());
}

std::string drafts_json(const generation::DraftCounts& drafts) {
  return fmt::format(R"({{"steps":{},"drafted":{},"accepted":{}}})", drafts.steps, drafts.drafted,
                     drafts.accepted);
}

std::string store_json(const wire::LoaderStatus& status) {
  return fmt::format(
      R"({{"io":{},"dense_bytes":{},"dense_bytes_loaded":{},"memory_bytes":{},)"
      R"("expert_cache_bytes":{},"experts_total":{},"expert_slots":{},"experts_resident":{},)"
      R"("pins":{},"hits":{},"misses":{},"guesses_used":{},"guesses_wasted":{},)"
      R"("bytes_read":{},"checksums_total":{},"checksums_known":{},"damaged_reads":{},)"
      R"("repairs":{},"scrubs":{}}})",
      api::quote(status.io), status.dense_bytes, status.dense_bytes_loaded, status.memory_bytes,
      status.expert_cache_bytes, status.experts_total, status.expert_slots, status.experts_resident,
      status.pins, status.hits, status.misses, status.prefetches_used, status.prefetches_wasted,
      status.bytes_read, status.integrity.ranges, status.integrity.ranges_known,
      status.integrity.damaged_reads, status.integrity.repairs, status.integrity.scrubs);
}

std::string drives_json(const wire::LoaderStatus& status) {
  std::vector<std::string> drives;
  drives.reserve(status.drives.size());
  for (const wire::DriveStatus& drive : status.drives) {
    drives.push_back(fmt::format(
        R"({{"path":{},"bytes_read":{},"state":"{}","reason":{},"bytes_per_second":{}}})",
        api::quote(drive.path), drive.bytes_read, drive.is_on ? "on" : "off",
        api::quote(drive.reason), drive.bytes_per_second));
  }
  return fmt::format("[{}]", fmt::join(drives, ","));
}

std::string gpus_json(const wire::ComputeStatus& status) {
  std::vector<std::string> gpus;
  gpus.reserve(status.gpus.size());
  for (const wire::GpuStatus& gpu : status.gpus) {
    gpus.push_back(fmt::format(
        R"({{"backend":{},"number":{},"name":{},"state":{},"reason":{},"bytes_total":{},"bytes_used":{},)"
        R"("layers":{},"experts":{},"dense_weights":{},"promotions":{},"picks":{},"dense_rows":{},)"
        R"("fallbacks":{}}})",
        api::quote(gpu.backend), gpu.number, api::quote(gpu.name), api::quote(gpu.state),
        api::quote(gpu.reason), gpu.bytes_total, gpu.bytes_used, gpu.layers, gpu.experts,
        gpu.dense_weights, gpu.promotions, gpu.assignments, gpu.dense_rows, gpu.fallbacks));
  }
  return fmt::format("[{}]", fmt::join(gpus, ","));
}

std::string workers_json(const wire::ComputeStatus& status) {
  std::vector<std::string> workers;
  workers.reserve(status.workers.size());
  for (const wire::WorkerStatus& worker : status.workers) {
    workers.push_back(
        fmt::format(R"({{"address":{},"state":"{}","reason":{},"share":{},"experts":{},)"
                    R"("experts_resident":{},"picks":{},"fallbacks":{}}})",
                    api::quote(worker.address), worker.is_on ? "on" : "off",
                    api::quote(worker.reason), api::quote(worker.share), worker.experts,
                    worker.experts_resident, worker.assignments, worker.fallbacks));
  }
  return fmt::format("[{}]", fmt::join(workers, ","));
}

std::string models_json(const Models& models) {
  std::vector<std::string> entries;
  for (const roster::Entry& entry : models.roster()) {
    const auto& [card, residence] = entry;
    const std::shared_ptr<Served> served = models.find(entry);
    const char* state = residence && residence->is_ready ? "loaded" : "loading";
    entries.push_back(fmt::format(
        R"({{"id":{},"task":"{}","bytes":{},"state":"{}","instance":{},"memory_bytes":{},)"
        R"("context":{},"requests":{}}})",
        api::quote(card.name), roster::name_of(card.task), card.bytes,
        residence ? state : "unloaded", residence ? api::quote(residence->instance) : "null",
        residence ? residence->memory_bytes : 0,
        residence && residence->context > 0 ? std::to_string(residence->context) : "null",
        served ? served->requests : 0));
  }
  return fmt::format("[{}]", fmt::join(entries, ","));
}

// Members of an object.
std::string served_json(const Observed& observed, const Served& served,
                        const LoaderStatus& loader) {
  const link::ComputeClient& compute = served.compute;
  const std::string fault = find_fault(compute, loader);
  return fmt::format(
      R"("ready":{},"reason":{},"model":{},"modalities":{},"swaps":{},"tokens_generated":{},)"
      R"("drafts":{},"store":{},"drives":{},"gpus":{},"workers":{},"conversations":{},{})",
      fault.empty(), api::quote(fault), api::quote(served.model().name),
      served.model().senses.json(), served.instance.swaps(), served.metrics.answer_tokens,
      drafts_json(served.metrics.drafts), loader ? store_json(*loader) : "null",
      loader ? drives_json(*loader) : "[]", compute.up() ? gpus_json(*compute.status()) : "[]",
      compute.up() ? workers_json(*compute.status()) : "[]",
      compute.up() ? conversations_json(compute.status()->load) : "null",
      activity_json(served.activities, observed.caller));
}

// The same members. With no model named, it is the server that is ready.
std::string unloaded_json(const std::optional<roster::Card>& named) {
  return fmt::format(
      R"("ready":{},"reason":"{}","model":{},"modalities":{{"vision":{},"audio":{}}},"swaps":0,)"
      R"("tokens_generated":0,"drafts":{},"store":null,"drives":[],"gpus":[],"workers":[],)"
      R"("conversations":null,{})",
      !named, named ? "the model is not loaded" : "", named ? api::quote(named->name) : "null",
      named && named->sees, named && named->hears, drafts_json({}), activity_json({}, {}));
}

struct StatusReply : http::Reply {
  std::optional<http::Part> poll() override { return *part; }

  std::shared_ptr<Served> served;  // whose links will give the part
  std::shared_ptr<std::optional<http::Part>> part = std::make_shared<std::optional<http::Part>>();
};

}  // namespace

std::unique_ptr<http::Reply> report(Report make, const Observed& observed,
                                    std::shared_ptr<Served> served, const http::Task& wake) {
  auto reply = std::make_unique<StatusReply>();
  reply->served = std::move(served);
  if (!reply->served) {
    *reply->part = make(observed, {});
    return reply;
  }
  reply->served->loader.ask(make == experts_report,
                            [make, observed, wake, part = reply->part](const LoaderStatus& status) {
                              observed.served->compute.after_swap([=] {
                                *part = make(observed, status);
                                wake();
                              });
                            });
  return reply;
}

http::Part status_report(const Observed& observed, const LoaderStatus& loader) {
  const Served* served = observed.served;
  const base::Instance& instance = served != nullptr ? served->instance : observed.instance;
  return {http::Head(),
          fmt::format(R"({{{},"draining":{},"version":{},"services":{{"loader":{},"compute":{},)"
                      R"("gateway":{{"pid":{},"requests":{}}}}},)"
                      R"("restarts":{{"loader":{},"compute":{},"gateway":{}}},"models":{}}})",
                      served != nullptr ? served_json(observed, *served, loader)
                                        : unloaded_json(observed.named),
                      observed.is_draining, api::quote(base::version()),
                      loader ? fmt::format(R"({{"pid":{}}})", loader->pid) : "null",
                      served != nullptr && served->compute.up()
                          ? compute_json(*served->compute.status())
                          : "null",
                      ::getpid(), observed.requests, instance.restarts("loader"),
                      instance.restarts("compute"), observed.instance.restarts("gateway"),
                      models_json(observed.models))};
}

http::Part experts_report(const Observed& /*observed*/, const LoaderStatus& loader) {
  std::vector<std::string> layers;
  for (std::size_t i = 0; loader && i < loader->layers.size(); ++i) {
    layers.push_back(fmt::format(R"({{"tiers":{},"heat":{}}})", api::quote(loader->layers[i].tiers),
                                 api::quote(loader->layers[i].heat)));
  }
  return {http::Head(), fmt::format(R"({{"layers":[{}]}})", fmt::join(layers, ","))};
}

}  // namespace larder::gateway
