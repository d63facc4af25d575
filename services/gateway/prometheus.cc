#include "services/gateway/prometheus.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "services/gateway/health.h"

namespace larder::gateway {
namespace {

// A label's value, which is the user's text.
std::string escaped(std::string_view text) {
  std::string value;
  for (const char letter : text) {
    if (letter == '\\' || letter == '"' || letter == '\n') value += '\\';
    value += letter == '\n' ? 'n' : letter;
  }
  return value;
}

// A metric's samples must stand together, whichever models they are of.
struct Page {
  void begin_named(const std::string& name, std::string_view help, std::string_view type) {
    current = std::ranges::find(metrics, name, &Metric::name) - metrics.begin();
    if (current == metrics.size())
      metrics.push_back({name, fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type)});
  }

  void begin(std::string_view name, std::string_view help, std::string_view type) {
    begin_named(fmt::format("larder_{}", name), help, type);
  }

  void sample(std::string_view series, auto value) {
    std::string labelled(series);
    if (!model.empty()) {
      const std::string label = fmt::format(R"(model="{}"}})", escaped(model));
      if (labelled.ends_with('}')) {
        labelled.back() = ',';
      } else {
        labelled += '{';
      }
      labelled += label;
    }
    metrics[current].text += fmt::format("larder_{} {}\n", labelled, value);
  }

  void add(std::string_view name, std::string_view help, std::uint64_t value) {
    begin(name, help, name.ends_with("_total") ? "counter" : "gauge");
    sample(name, value);
  }

  void add(std::string_view name, std::string_view help, const generation::Histogram& histogram) {
    begin(name, help, "histogram");
    for (std::size_t i = 0; i < histogram.at_most.size(); ++i) {
      sample(fmt::format(R"({}_bucket{{le="{}"}})", name, generation::Histogram::kBoundsS[i]),
             histogram.at_most[i]);
    }
    sample(fmt::format(R"({}_bucket{{le="+Inf"}})", name), histogram.count);
    sample(fmt::format("{}_sum", name), histogram.sum_s);
    sample(fmt::format("{}_count", name), histogram.count);
  }

  // A sample for each item.
  template <typename Item>
  void add_each(std::string_view name, std::string_view help, const std::vector<Item>& items,
                std::string_view label, auto name_of, auto value_of) {
    if (!items.empty()) begin(name, help, name.ends_with("_total") ? "counter" : "gauge");
    for (const Item& item : items) {
      sample(fmt::format(R"({}{{{}="{}"}})", name, label,
                         escaped(fmt::format("{}", std::invoke(name_of, item)))),
             +std::invoke(value_of, item));
    }
  }

  struct Metric {
    std::string name, text;
  };
  std::vector<Metric> metrics;
  std::size_t current = 0;
  std::string model;  // for a label on each sample, unless it is empty
};

// Under vLLM's names, which routers read.
void add_load(Page& page, const Served& served) {
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    page.begin_named(fmt::format("vllm:{}", name), help, "gauge");
    page.metrics[page.current].text +=
        fmt::format("vllm:{}{{model_name=\"{}\"}} {}\n", name, escaped(served.model().name), value);
  };
  const bool up = served.compute.up();
  const wire::ComputeLoad load = up ? served.compute.status()->load : wire::ComputeLoad{};
  add("num_requests_running", "In compute's batch.", load.running);
  add("num_requests_waiting", "In its queue, or waiting for it to start.",
      up ? load.waiting : served.requests);
  add("kv_cache_usage_perc", "The share of the pages that running requests use, from 0 to 1.",
      static_cast<double>(load.pages_in_use) / std::max(load.pages_total, 1U));
}

void add_workers(Page& page, const std::vector<wire::WorkerStatus>& workers) {
  using Worker = wire::WorkerStatus;
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    page.add_each(name, help, workers, "worker", &Worker::address, value);
  };
  add("worker_on", "1 while it has joined.", &Worker::is_on);
  add("worker_experts_resident", "Experts in its RAM.", &Worker::experts_resident);
  add("worker_picks_total", "Pairs of a token and an expert that it has run.",
      &Worker::assignments);
  add("worker_fallbacks_total", "Layers that the local disk took over.", &Worker::fallbacks);
}

void add_store(Page& page, const wire::LoaderStatus& store) {
  page.add("expert_hits_total", "Experts that were in RAM, in VRAM or on a worker when needed.",
           store.hits);
  page.add("expert_misses_total", "Experts that were not.", store.misses);
  page.add("prefetches_used_total", "Experts that were prefetched, and then used.",
           store.prefetches_used);
  page.add("prefetches_total", "Experts that were prefetched.",
           store.prefetches_used + store.prefetches_wasted);
  page.add("read_bytes_total", "Weights read from disk.", store.bytes_read);
  page.add("damaged_reads_total", "Reads that did not match their checksums.",
           store.integrity.damaged_reads);
  page.add("repairs_total", "Weights that were damaged in RAM, and read again.",
           store.integrity.repairs);
  page.add("scrubs_total", "Whole checks of the weights in RAM.", store.integrity.scrubs);
  page.add("drives_off", "Entries of /status whose drive has been dropped.",
           std::ranges::count(store.drives, false, &wire::DriveStatus::is_on));
  page.add("experts", "Experts in the model.", store.experts_total);
  page.add("experts_resident", "Experts in RAM.", store.experts_resident);
  page.add("memory_bytes", "What the instance is allotted.", store.memory_bytes);
}

void add_gpus(Page& page, const std::vector<wire::GpuStatus>& gpus) {
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    // As the setting spells it, where a bare number is CUDA's.
    const auto label = [](const wire::GpuStatus& gpu) {
      return (gpu.backend == "cuda" ? "" : gpu.backend + ":") + std::to_string(gpu.number);
    };
    page.add_each(name, help, gpus, "gpu", label, value);
  };
  using Gpu = wire::GpuStatus;
  add("gpu_on", "1 while it is in use.", [](const Gpu& gpu) { return gpu.state == "on" ? 1 : 0; });
  add("gpu_memory_bytes", "What it lends.", &Gpu::bytes_total);
  add("gpu_memory_used_bytes", "By weights and buffers.", &Gpu::bytes_used);
  add("gpu_layers", "Layers that it runs.", &Gpu::layers);
  add("gpu_experts", "Experts in its memory.", &Gpu::experts);
  add("gpu_dense_weights", "Dense weights in its memory.", &Gpu::dense_weights);
  add("gpu_promotions_total", "Experts that were moved to it.", &Gpu::promotions);
  add("gpu_picks_total", "Pairs of a token and an expert that it has run.", &Gpu::assignments);
  add("gpu_dense_rows_total", "Pairs of a token and a dense weight.", &Gpu::dense_rows);
  add("gpu_fallbacks_total", "Failures after which the CPU took over.", &Gpu::fallbacks);
}

void add_restarts(Page& page, const base::Instance& instance, const char* service) {
  page.begin("restarts_total", "Starts after the first. A swap is none.", "counter");
  page.sample(fmt::format(R"(restarts_total{{service="{}"}})", service),
              instance.restarts(service));
}

void add_served(Page& page, const Served& served, const LoaderStatus& loader) {
  const generation::Metrics& metrics = served.metrics;
  page.add("time_to_first_token_seconds", "From a request's start, waiting included.",
           metrics.first_token);
  page.add("time_between_tokens_seconds", "Within one answer.", metrics.between_tokens);
  page.add("prompt_tokens_total", "Of the answers that have ended.", metrics.prompt_tokens);
  page.add("cached_tokens_total", "Prompt tokens that were reused.", metrics.cached_tokens);
  page.add("generated_tokens_total", "Of all answers.", metrics.answer_tokens);
  page.add("spec_decode_num_drafts_total", "Steps of a request that checked drafts.",
           metrics.drafts.steps);
  page.add("spec_decode_num_draft_tokens_total", "Drafts that were checked.",
           metrics.drafts.drafted);
  page.add("spec_decode_num_accepted_tokens_total", "Drafts that were right.",
           metrics.drafts.accepted);
  page.begin("answers_total", "By how they ended.", "counter");
  for (const auto& [outcome, count] : metrics.outcomes)
    page.sample(fmt::format(R"(answers_total{{outcome="{}"}})", outcome), count);
  for (const char* service : {"loader", "compute"}) add_restarts(page, served.instance, service);
  page.add("swaps_total", "Of the compute service.", served.instance.swaps());
  page.add("ready", "1 while requests can be served.",
           find_fault(served.compute, loader).empty() ? 1 : 0);
  page.add("requests_in_flight", "POST requests that the gateway holds.", served.requests);
  if (served.compute.up()) {
    const wire::ComputeLoad& load = served.compute.status()->load;
    page.add("requests_running", "In compute's batch.", load.running);
    page.add("requests_waiting", "In compute's queue.", load.waiting);
    page.add("pages", "Of 16 tokens, in the KV cache.", load.pages_total);
    page.add("pages_in_use", "By running requests.", load.pages_in_use);
    add_gpus(page, served.compute.status()->gpus);
    add_workers(page, served.compute.status()->workers);
  }
  add_load(page, served);
  if (loader) add_store(page, *loader);
}

}  // namespace

http::Part metrics_report(const Observed& observed, const LoaderStatus& loader) {
  Page page;
  for (const roster::Entry& entry : observed.models.roster()) {
    const std::shared_ptr<Served> served = observed.models.find(entry);
    if (observed.models.has_steward()) {
      page.model = entry.card.name;
      page.add("loaded", "1 while the model is in memory.", entry.residence ? 1 : 0);
    }
    // The other loaders have been asked within the last second.
    if (served)
      add_served(page, *served, served.get() == observed.served ? loader : served->loader.status());
  }
  page.model.clear();
  add_restarts(page, observed.instance, "gateway");
  std::string text;
  for (const Page::Metric& metric : page.metrics) text += metric.text;
  return {http::Head{.headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}},
          std::move(text)};
}

}  // namespace larder::gateway
