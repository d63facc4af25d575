#include "services/compute/service.h"

#include <unistd.h>

#include <chrono>
#include <set>
#include <utility>

#include "kernels/gpu/cards.h"
#include "services/compute/engine.h"
#include "services/compute/runtime/start_cpu.h"
#include "services/compute/runtime/tenure.h"
#include "services/compute/sequences/folder_owner.h"
#include "services/compute/weight_summary.h"
#include "shared/base/log.h"
#include "shared/base/version.h"
#include "shared/checkpoint/holder.h"

namespace larder::compute {
namespace {

using Clock = std::chrono::steady_clock;
using base::Lifeline;

constexpr std::chrono::milliseconds kPromotionPoll{1};
// Looking for messages takes system calls, while all the other threads wait.
constexpr std::chrono::milliseconds kListenWithinStepEvery{4};
constexpr std::chrono::seconds kIdleBeforeRecomputing{2};

class Service {
 public:
  Service(const swap::Process& process, const base::Settings& settings,
          const families::Model& model, Cpu& cpu, Tenure& tenure, policy::TraceWriter* trace,
          const GpuOptions& gpus)
      : lifeline_(process.lifeline),
        swaps_(process.swaps),
        threads_(cpu.threads),
        tenure_(tenure),
        is_encoder_(model.is_encoder()),
        server_(process.instance.endpoint("compute")),
        engine_(
            process.instance,
            {.prefetch = settings.prefetch,
             .speculation = settings.load.speculation,
             .state_dir = settings.state_dir,
             .state_bytes = settings.state_bytes,
             .state_patience = std::min<std::chrono::milliseconds>(
                 Archive::kUsualPatience,
                 std::chrono::milliseconds(1000) * settings.watchdog_s / 3),
             .workers = settings.workers},
            model, cpu, tenure.store, trace, gpus,
            [this](const auto& peer, const auto& message) {
              return may_send(message) && server_.send(peer, message);
            },
            [this] { return listen_within_step(); }),
        status_{.pid = ::getpid(),
                .isa = cpu.kernels.name,
                .threads = static_cast<std::uint32_t>(cpu.threads.size()),
                .context = tenure.store.grant().context,
                .vocabulary = model.vocabulary,
                .parallel = tenure.store.grant().parallel,
                .load = engine_.load(),
                .hidden = model.hidden} {
    engine_.report_tiers(status_.gpus, status_.workers);
    base::log_info("architecture {}; {}", model.family, describe_weight_types(model.plan));
    base::log_info("{} kernels on {} threads; a context of {} tokens", status_.isa, status_.threads,
                   status_.context);
  }

  // Returns whether it has left for a successor.
  bool run() {
    for (bool had_work = false; listen();) {
      if (swaps_.is_turn() && (!engine_.in_chunk() || swaps_.is_turn_overdue()) && hand_over()) {
        leave();
        return true;
      }
      const bool worked = engine_.work();
      const bool promoting = engine_.tend_tiers();
      if ((!worked && (had_work || !promoting)) || Clock::now() >= next_report_) report_load();
      if (worked) idle_since_ = Clock::now();
      if (!worked && !recompute_saved())
        server_.wait(promoting ? kPromotionPoll : Lifeline::kTick, swaps_.descriptor());
      had_work = worked;
      const Clock::time_point start = std::exchange(turn_start_, Clock::now());
      if (worked) busy_ns_ += std::chrono::nanoseconds(turn_start_ - start).count();
    }
    if (const char* reason = tenure_.store.why_outdated()) {
      base::log_warning("starting again, as {}", reason);
      engine_.stop_saving();
      tell_gateways(wire::Leaving{});
      server_.close();
      return false;
    }
    engine_.save_conversations();
    return false;
  }

 private:
  bool may_send(const wire::Message& message) {
    if (!std::holds_alternative<wire::Token>(message) &&
        !std::holds_alternative<wire::Finished>(message))
      return true;
    return tenure_.store.vouch([this] {
      lifeline_.tick();
      return !lifeline_.stopping();
    });
  }

  bool hand_over() {
    const std::size_t longest = engine_.longest_request();
    if (longest <= swaps_.successor_context()) return swaps_.hand_over();
    swaps_.refuse_turn(fmt::format(
        "an open request has {} tokens, and the context would be {}; try again once it has ended",
        longest, swaps_.successor_context()));
    return false;
  }

  bool recompute_saved() {
    return Clock::now() > idle_since_ + kIdleBeforeRecomputing && engine_.recompute_saved();
  }

  bool listen_within_step() {
    return Clock::now() < next_listen_ ? !lifeline_.stopping() : listen();
  }

  // Returns whether to go on.
  bool listen() {
    next_listen_ = Clock::now() + kListenWithinStepEvery;
    lifeline_.tick();
    while (auto received = server_.try_receive()) {
      if (auto* generate = std::get_if<wire::Generate>(&received->message)) {
        engine_.admit(received->peer, std::move(*generate));
      } else if (const auto* vocabulary = std::get_if<wire::Vocabulary>(&received->message)) {
        engine_.learn(*vocabulary);
      } else if (auto* input = std::get_if<wire::SpanInput>(&received->message)) {
        engine_.take(received->peer, std::move(*input));
      } else if (const auto* cancel = std::get_if<wire::Cancel>(&received->message)) {
        engine_.cancel(received->peer, cancel->id);
      } else if (std::holds_alternative<wire::StatusQuery>(received->message)) {
        gateways_.insert(received->peer);
        update_times();
        engine_.report_tiers(status_.gpus, status_.workers);
        tell_gateways(status_);
      }
    }
    // A router that polls these must not wait for the tick, or for a long step. But an encoder's
    // inputs come and go so fast that the reports would slow them down.
    const wire::ComputeLoad load = engine_.load();
    if (!is_encoder_ &&
        (load.running != status_.load.running || load.waiting != status_.load.waiting))
      report_load();
    return !lifeline_.stopping() && tenure_.store.why_outdated() == nullptr;
  }

  void update_times() {
    status_.times = engine_.times();
    status_.times.busy_ns = busy_ns_;
    status_.times.parallel_ns = threads_.parallel_ns();
    status_.times.barriers = threads_.barriers();
  }

  void tell_gateways(const wire::Message& message) {
    std::erase_if(gateways_, [&](const wire::Peer& peer) { return !server_.send(peer, message); });
  }

  void report_load() {
    next_report_ = Clock::now() + Lifeline::kTick;
    update_times();
    engine_.report_tiers(gpus_, workers_);
    if (status_.load == engine_.load() && status_.gpus == gpus_ && status_.workers == workers_)
      return;
    status_.load = engine_.load();
    status_.gpus = gpus_;
    status_.workers = workers_;
    tell_gateways(status_);
  }

  // The lock goes before the memory does, which takes longer than a stream should wait.
  void leave() {
    engine_.stop_saving();
    tell_gateways(wire::Leaving{});
    server_.close();
    tenure_.lock.unlock();
  }

  Lifeline& lifeline_;
  swap::SwapServer& swaps_;
  ThreadPool& threads_;
  Tenure& tenure_;
  bool is_encoder_;
  wire::Server server_;
  Engine engine_;
  wire::ComputeStatus status_;
  std::vector<wire::GpuStatus> gpus_;
  std::vector<wire::WorkerStatus> workers_;
  std::set<wire::Peer> gateways_;
  Clock::time_point next_report_, next_listen_;
  Clock::time_point turn_start_ = Clock::now();  // of the loop in run()
  Clock::time_point idle_since_ = Clock::now();
  std::uint64_t busy_ns_ = 0;
};

// A first start or a swap is refused if a named GPU is missing. After a crash, it only stays off.
GpuOptions choose_gpus(const base::Settings& settings, bool is_restart) try {
  const base::Size bound = settings.gpu_memory.value_or(base::Size{});
  GpuOptions options{gpu::open_device, {}, settings.gpus.has_value(), bound.bytes, bound.share};
  if (settings.gpu_offload != base::Switch::kAuto)
    options.offload = settings.gpu_offload == base::Switch::kOn;
  if (settings.gpus && is_restart) {
    options.cards = *settings.gpus;
    return options;
  }
  const bool has_any_card = base::inspect_host().gpus > 0;
  const gpu::Census census = gpu::find_cards(settings.gpus, has_any_card);
  for (const gpu::Card& card : census.cards) options.cards.push_back(card.name);
  if (!census.why_none.empty() && has_any_card)
    base::log_warning("not using this machine's GPUs: {}", census.why_none);
  return options;
} catch (const gpu::Error& error) {
  base::fail<base::UsageError>("{}", error.what());
}

// A trace is not worth failing a restart for, beside open streams.
std::optional<policy::TraceWriter> open_trace(const std::string& path,
                                              const families::Model& model) {
  try {
    if (!path.empty())
      return policy::TraceWriter(path, model.own_expert_layers(), most_experts(model.plan));
  } catch (const base::Error& error) {
    base::log_warning("{}", error.what());
  }
  return std::nullopt;
}

families::Model describe_held_model(const swap::Process& process) {
  const base::Settings& settings = process.settings;
  const checkpoint::Checkpoint checkpoint =
      checkpoint::open_held(process.instance, settings.source);
  // Whoever has named another model must not be told that it is now served.
  if (process.predecessor && checkpoint.sources.held &&
      checkpoint.sources.held->model() != settings.source.model &&
      families::describe(settings.source, settings.load).fingerprint != checkpoint.fingerprint) {
    base::fail("it has another checkpoint, {}, than the running one", settings.source.model);
  }
  return families::describe(checkpoint, settings.load);
}

// A first start or a swap is refused without the workers' key. After a crash, streams are waiting,
// and this machine can answer them alone.
void check_workers(base::Workers& workers, bool is_restart) try {
  wire::check_worker_key(workers);
} catch (const base::Error& error) {
  if (!is_restart) throw;
  base::log_error("{}; going on without the workers, until a swap finds the key", error.what());
  workers.addresses.clear();
}

}  // namespace

void serve(const swap::Process& process) {
  base::Settings settings = process.settings;
  if (settings.load.share)
    base::fail<base::UsageError>("with `share`, the program is larder-worker");
  std::optional<swap::Predecessor>& predecessor = process.predecessor;
  const families::Model model = describe_held_model(process);
  Cpu cpu = start_cpu(settings.isa, settings.threads, process.lifeline);
  const bool is_restart = process.is_restart();
  check_workers(settings.workers, is_restart);
  const GpuOptions gpus = model.pooler ? GpuOptions() : choose_gpus(settings, is_restart);
  std::optional<policy::TraceWriter> trace = open_trace(settings.trace, model);
  if (!predecessor) record_folder_owner(settings.state_dir, settings.server);
  const auto forget_since = [&](std::int64_t time_s) {
    if (!settings.state_dir.empty()) Archive::forget_since(settings.state_dir, time_s);
  };
  Tenure tenure(process.instance, model, process.settings.budget(),
                {predecessor ? &*predecessor : nullptr, process.record.replaced.contains("loader"),
                 is_restart, forget_since});

  std::optional<Service> service(std::in_place, process, settings, model, cpu, tenure,
                                 trace ? &*trace : nullptr, gpus);
  if (!settings.state_dir.empty()) process.lifeline.defer_stop();
  process.swaps.listen();
  process.lifeline.report_ready();
  if (predecessor) {
    predecessor->report_serving();
    base::log_info("swapped in: Larder {}", base::version());
  }
  const bool has_left = service->run();
  service.reset();  // and with it the thread that saves
  const store::Damage& damage = tenure.store.weights().facts().damage;
  if (!has_left && damage.count != tenure.store.damage()) forget_since(damage.suspect_since_s);
}

}  // namespace larder::compute
