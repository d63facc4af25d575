#include <algorithm>
#include <array>

#include "services/cli/benchmark/gpus.h"
#include "services/cli/hub/environment.h"
#include "services/cli/hub/hub.h"
#include "services/cli/hub/skeleton.h"
#include "services/cli/planning/listing.h"
#include "services/cli/planning/report.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/parse.h"
#include "shared/base/settings_flags.h"
#include "shared/mirror/copies.h"

namespace larder::cli {
namespace {

// What is empty is this machine's.
struct PlanOptions {
  std::optional<std::uint64_t> ram_bytes, vram_bytes;
  std::optional<std::uint32_t> cores;
  std::optional<double> memory_speed, disk_speed, core_speed, vram_speed, bus_speed;
  std::uint32_t prompt_tokens = FirstToken::kUsualPromptTokens;
  bool program = false;
  bool json = false;
};

base::Option size_option(const char* name, const char* help, std::optional<std::uint64_t>& bytes) {
  return {name, "SIZE", help, [&bytes](const std::string& text) {
            bytes = base::parse_size(text).bytes;
            if (bytes == 0) base::fail<base::UsageError>("'{}' is not a size such as 64G", text);
          }};
}

base::Option rate_option(const char* name, const char* help, std::optional<double>& rate) {
  return {name, "N", help,
          [&rate](const std::string& text) { rate = 1e9 * base::parse_real(text, 0.001, 100000); }};
}

std::vector<base::Option> plan_options(PlanOptions& options) {
  return {
      size_option("--ram", "Of another machine, which has no GPU without --vram or --gpu-memory",
                  options.ram_bytes),
      size_option("--vram", "Of its GPUs together", options.vram_bytes),
      {"--cores", "N", "Its cores",
       [&](const std::string& text) { options.cores = base::parse_count(text, 1, 1024); }},
      rate_option("--core-speed", "Integer GMAC/s of one core; floats get a third",
                  options.core_speed),
      rate_option("--memory-speed", "GB/s from its RAM", options.memory_speed),
      rate_option("--disk-speed", "GB/s from its drives together", options.disk_speed),
      rate_option("--vram-speed", "GB/s from a GPU's memory [450]", options.vram_speed),
      rate_option("--bus-speed", "GB/s from RAM to a GPU [22]", options.bus_speed),
      {"--prompt-tokens", "N", "Of the prompt whose first token is foretold [16000]",
       [&](const std::string& text) {
         options.prompt_tokens = base::parse_count(text, 1, 1 << 24);
       }},
      {"--program", "", "Print the ops, their shapes and devices, and the scratch memory",
       [&](const std::string&) { options.program = true; }},
      {"--json", "", "Print JSON", [&](const std::string&) { options.json = true; }}};
}

bool suits_plan(std::string_view name) {
  constexpr std::string_view kOffered[] = {
      "model",        "mirror",      "memory",        "expert-cache", "context",
      "parallel",     "threads",     "prefill-chunk", "kv-type",      "dense-type",
      "rope-scaling", "speculation", "state-dir",     "gpu",          "gpu-memory",
      "isa",          "kv-cache",    "expert-top-k",  "gpu-offload",  "mmproj"};
  return std::ranges::count(kOffered, name) > 0;
}

// Of each device that has the model's files, or whole copies of them, together.
std::optional<double> drives_rate(const families::Model& model, const base::Settings& settings) {
  std::vector<checkpoint::File> files = model.plan.files;
  for (const std::string& folder : settings.source.mirrors) {
    for (const mirror::Copy& copy : mirror::find_copies(folder, model)) {
      if (copy.extents.bytes() == copy.file.bytes) files.push_back(copy.file);
    }
  }
  std::optional<double> sum;
  for (const std::filesystem::path& path : largest_on_each_device(std::move(files))) {
    if (const auto rate = disk_rate(path)) sum = sum.value_or(0) + *rate;
  }
  return sum;
}

// This machine's, unless it is described. A bound in bytes also stands for a card that is not
// there.
PlannedGpus plan_gpus(const PlanOptions& options, const base::Settings& settings) {
  PlannedGpus gpus{
      .threads = settings.threads.value_or(options.cores.value_or(base::inspect_host().cores))};
  if (settings.gpu_offload != base::Switch::kAuto)
    gpus.offload = settings.gpu_offload == base::Switch::kOn;
  gpus.bytes_per_second = options.vram_speed.value_or(gpus.bytes_per_second);
  gpus.bus_bytes_per_second = options.bus_speed.value_or(gpus.bus_bytes_per_second);
  const base::Size bound = settings.gpu_memory.value_or(base::Size{});
  const auto add = [&](kernels::gpu::CardName name, const kernels::gpu::Abilities& abilities,
                       std::uint64_t bytes) {
    gpus.names.push_back(name);
    gpus.offers.push_back(
        {abilities, bytes,
         program::takes_layers(abilities, settings.gpus.has_value(), gpus.offload)});
    gpus.vram_bytes += bytes;
  };
  const bool is_here = !options.ram_bytes && !options.vram_bytes;
  for (const auto& [card, abilities, free_bytes] :
       is_here ? find_gpus(settings.gpus).gpus : std::vector<GpuCensus::Gpu>()) {
    const bool is_integrated = card.kind == kernels::gpu::Card::Kind::kIntegrated;
    add(card.name, abilities,
        program::usable_vram(free_bytes, is_integrated, bound.bytes, bound.share));
  }
  if (!gpus.offers.empty() || (!options.vram_bytes && bound.bytes == 0)) return gpus;
  const std::vector names = settings.gpus.value_or(std::vector<kernels::gpu::CardName>(1));
  for (const kernels::gpu::CardName& name : names) {
    add(name, kernels::gpu::abilities_of(name.backend),
        options.vram_bytes ? program::usable_vram(*options.vram_bytes / names.size(), false,
                                                  bound.bytes, bound.share)
                           : bound.bytes);
  }
  gpus.vram_bytes = options.vram_bytes.value_or(gpus.vram_bytes);
  return gpus;
}

// The middle one of several: on a shared machine the best may be twice what lasts.
Limits usual_arithmetic(const kernels::Kernels& kernels, std::uint32_t threads) {
  std::array<Limits, 7> trials;
  for (Limits& trial : trials) raise_arithmetic(trial, kernels, threads);
  std::ranges::sort(trials, {}, &Limits::integer_macs);
  return trials[trials.size() / 2];
}

// Without its speeds.
Machine find_machine(const PlanOptions& options, const base::Settings& settings) {
  const base::Host here = base::inspect_host();
  Machine machine{here};
  if (options.ram_bytes) machine.host = {*options.ram_bytes, *options.ram_bytes, here.cores};
  machine.gpus = plan_gpus(options, settings);
  machine.host.gpus = std::max<std::uint32_t>(machine.host.gpus, machine.gpus.offers.size());
  machine.host.cores = options.cores.value_or(here.cores);
  return machine;
}

// All but its disk's.
void find_speeds(const PlanOptions& options, const base::Settings& settings, Machine& machine) {
  const std::uint32_t threads = std::min(settings.threads.value_or(UINT32_MAX), machine.host.cores);
  const std::uint32_t timed = std::min(threads, base::inspect_host().cores);
  Limits& limits = machine.limits;
  if (options.core_speed) {
    limits = {.integer_macs = *options.core_speed * timed,
              .float_macs = *options.core_speed * timed / 3};
  } else {
    limits = usual_arithmetic(kernels::select_kernels(settings.isa), timed);
  }
  limits.integer_macs *= static_cast<double>(threads) / timed;
  limits.float_macs *= static_cast<double>(threads) / timed;
  limits.memory_bytes = options.memory_speed ? *options.memory_speed : memory_rate(timed);
}

// Where the model does not fit, the sizes are for the least memory that it needs.
void print_program(const families::Model& model, const base::Settings& settings,
                   const Machine& machine, bool json) {
  const base::BudgetOptions options = settings.budget();
  const base::Host& host = machine.host;
  const std::uint64_t memory =
      std::max(std::min(store::memory_bound(options.sizing, host), host.ram_bytes),
               store::least_memory(model, options, host));
  print_result((json ? program_json : program_table)(
      {model, budget_for(model, options, host, memory), machine.gpus}));
}

families::Model describe_from_hub(const base::Settings& settings) {
  if (hub_is_offline())
    base::fail("{} has not been downloaded, and HF_HUB_OFFLINE is set", settings.source.model);
  print_note(fmt::format("Reading the headers of {}", settings.source.model));
  Skeleton skeleton(parse_hub_name(settings.source.model).value());
  return skeleton.describe(settings.load);
}

}  // namespace

void plan(base::Command command, base::Arguments arguments) {
  PlanOptions options;
  command.options = plan_options(options);
  std::optional<base::Settings> settings =
      base::parse_settings(std::move(command), arguments, suits_plan);
  if (!settings) return;
  if (settings->source.model.empty()) base::fail<base::UsageError>("plan needs a model");
  if (settings->load.share)
    base::fail<base::UsageError>("plan is for a whole model, and not a worker's share");
  defer_stop_signals();
  const std::string name = settings->source.model;
  const std::optional<std::filesystem::path> local = find_local_model(name);
  settings->source.model = local.value_or(name);
  take_ollamas_projector(settings->source, settings->load);
  const families::Model model =
      local ? families::describe(settings->source, settings->load) : describe_from_hub(*settings);

  Machine machine = find_machine(options, *settings);
  if (model.pooler) machine.gpus = {.threads = machine.gpus.threads};
  if (options.program) return print_program(model, *settings, machine, options.json);
  find_speeds(options, *settings, machine);
  std::optional<double>& disk = machine.limits.disk_bytes = options.disk_speed;
  if (!disk) disk = local ? drives_rate(model, *settings) : disk_rate_at(hub_cache_folder());
  if (!disk) base::fail("the drive's speed cannot be measured here; give --disk-speed");

  const Forecast forecast = make_forecast(model, settings->budget(), machine, options.prompt_tokens,
                                          settings->defaults.dials().top_k);
  print_result((options.json ? forecast_json : forecast_table)({name, model, machine}, forecast));
  if (!forecast.fits)
    base::fail("it needs --memory {}M; the figures are for that",
               forecast.least_bytes / base::kMiB);
}

}  // namespace larder::cli
