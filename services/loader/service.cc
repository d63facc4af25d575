#include "services/loader/service.h"

#include <malloc.h>
#include <poll.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <future>
#include <set>

#include "services/loader/adoption.h"
#include "services/loader/arena_keeper.h"
#include "services/loader/dense_loader.h"
#include "services/loader/expert_cache.h"
#include "services/loader/fault.h"
#include "services/loader/heat.h"
#include "services/loader/scrubber.h"
#include "services/loader/status.h"
#include "shared/base/error.h"
#include "shared/base/file_lock.h"
#include "shared/base/log.h"
#include "shared/checkpoint/holder.h"
#include "shared/checkpoint/input_file.h"
#include "shared/families/identity.h"
#include "shared/store/inheritance.h"
#include "shared/store/pulled_checksums.h"
#include "shared/store/state_file.h"
#include "shared/wire/socket.h"

namespace larder::loader {
namespace {

using Clock = std::chrono::steady_clock;

// How often an idle loader reads the routing rings and looks for dead clients.
constexpr std::chrono::milliseconds kTick = base::Lifeline::kTick;
// While it waits for a pin to go, or for a repair.
constexpr std::chrono::milliseconds kShortTick{1};

// What a successor makes ready while its predecessor still serves, since mirrors take seconds.
struct Opened {
  Opened(store::WeightSegment segment, const base::Settings& settings)
      : weights(std::move(segment)),
        copies(weights.files(), settings.io != base::IoMethod::kBuffered) {
    copies.add_mirrors(settings.source.mirrors, weights.model());
  }

  store::WeightSegment weights;
  Copies copies;
};

class Service {
 public:
  Service(const swap::Process& process, base::FileLock lock, Opened opened)
      : process_(process),
        lifeline_(process.lifeline),
        settings_(process.settings),
        instance_(process.instance),
        kernels_(kernels::select_kernels(settings_.isa)),
        lock_(std::move(lock)),
        weights_(adopt_books(instance_, std::move(opened.weights), settings_.budget())),
        drives_(std::move(opened.copies), make_reader(settings_.io), weights_.bytes_read()),
        server_(instance_.endpoint("loader")) {
    drives_.check_against(weights_.checksums(), weights_.facts().damaged_reads);
    drives_.time_out_after(std::chrono::seconds(settings_.read_timeout_s));
    Originals& originals = drives_.copies().originals();
    originals.verify_with([this](std::uint32_t index, const checkpoint::File& file) {
      return weights_.verify(index, file);
    });
    if (!std::ranges::all_of(originals.copies(), &OpenCopy::direct)) {
      io_ = "buffered";
      base::log_warning("reading through the page cache, without O_DIRECT, which is slower");
    }
  }

  // Until it is stopped, or has left for a successor.
  void run() {
    if (!weights_.facts().dense_ready) load_dense();
    if (!settings_.state_dir.empty())
      heat_file_.emplace(weights_, weights_.model(), settings_.state_dir);
    ExpertCache& cache = cache_.emplace(weights_, drives_, kernels_);
    if (weights_.model().is_share) cache.fill();
    Scrubber& scrubber = scrubber_.emplace(weights_, cache, drives_, kernels_,
                                           std::chrono::seconds(settings_.read_timeout_s));
    // Only now, so that the dense weights are hashed on a free core.
    std::optional<ArenaKeeper> arena(std::in_place, weights_, cache);
    ++weights_.header().loader_epoch;
    weights_.header().arrivals.raise();
    report_ready();

    for (auto next_tick = Clock::now(); !lifeline_.stopping();) {
      lifeline_.tick();
      if (process_.swaps.is_turn() && hand_over(arena)) break;
      if (weights_.is_retired()) base::fail("ending, as another service is of another release");
      if (Clock::now() >= next_tick) {
        drop_claims_of_dead_clients();
        drives_.copies().tend();
        if (const auto rate = drives_.copies().bytes_per_second())
          weights_.header().disk_bytes_per_second = *rate;
        next_tick = Clock::now() + kTick;
      }
      receive();
      const bool is_shrinking = arena->advance();
      const bool has_more = cache.advance();
      const bool is_repairing = scrubber.advance();
      tell_of_fault();
      tell_of_hang();
      if (has_more) continue;
      server_.wait(is_shrinking || is_repairing ? kShortTick : kTick, drives_.descriptor(),
                   process_.swaps.descriptor());
    }
    heat_file_.reset();
    if (drives_.has_reads()) await_reads();
  }

  // Whether some thread may be waiting for a drive, so that destroying this could take for ever.
  bool may_be_stuck() const {
    return drives_.hung_file() || drives_.has_reads() || drives_.copies().is_checking() ||
           (scrubber_ && scrubber_->may_be_stuck());
  }

 private:
  std::unique_ptr<Reader> make_reader(base::IoMethod method) {
    if (method == base::IoMethod::kAuto || method == base::IoMethod::kIoUring) {
      try {
        return make_uring_reader(lock_.descriptor());
      } catch (const base::Error& error) {
        if (method == base::IoMethod::kIoUring) base::fail("{}; try --io auto", error.what());
        base::log_warning("{}; reading with threads instead", error.what());
      }
    }
    io_ = "threads";
    return make_thread_reader();
  }

  void load_dense() {
    const families::Model& model = weights_.model();
    const std::string& state_dir = settings_.state_dir;
    store::take_pulled_checksums(model.plan.files, weights_.checksums());
    // A bad folder stops a first start, but not a restart beside open streams.
    if (!state_dir.empty()) store::create_state_folder(state_dir);
    std::future<families::Digests> samples = std::async(std::launch::async, [&] {
      families::Digests digests(model);
      for (std::uint32_t i = 0; i < model.plan.files.size(); ++i) {
        digests.read_samples(i, model.plan.files[i]);
        lifeline_.tick();
      }
      return digests;
    });
    families::Digests digests(model);
    DenseLoader dense(weights_, drives_, kernels_,
                      settings_.threads.value_or(base::inspect_host().cores), &digests);
    while (dense.advance()) {
      if (dense.bytes_loaded() > dense_bytes_loaded_) lifeline_.tick();
      dense_bytes_loaded_ = dense.bytes_loaded();
      receive();
      if (!drives_.has_arrivals()) server_.wait(kTick, drives_.descriptor());
    }
    weights_.record(digests += samples.get());
    for (const checkpoint::File& file : weights_.files()) {  // those with no dense weight too
      const checkpoint::File now = checkpoint::inspect_file(file);
      if (now.bytes != file.bytes || now.modified_ns != file.modified_ns)
        store::fail_to_read(file, ESTALE);
    }
    if (!state_dir.empty()) store::claim_inheritance(state_dir, model, digests.identity());
    weights_.facts().dense_ready = true;
  }

  void report_ready() {
    process_.swaps.listen();
    if (heat_file_) lifeline_.defer_stop();
    if (process_.predecessor) process_.predecessor->report_serving();
    const wire::LoaderStatus now = status({});
    base::log_info("{} of dense weights; room for {} of {} experts; {} in all; reading with {}",
                   base::format_bytes(now.dense_bytes), now.expert_slots, now.experts_total,
                   base::format_bytes(now.memory_bytes), io_);
    ::malloc_trim(0);
    lifeline_.report_ready();
  }

  // Until one has ended, or for a tick.
  void await_reads() {
    lifeline_.tick();
    pollfd ended{drives_.descriptor(), POLLIN, 0};
    ::poll(&ended, 1, kTick.count());
    cache_.value().collect();
  }

  // The successor may reuse any slot, so every read must have ended.
  bool hand_over(std::optional<ArenaKeeper>& arena) {
    while (drives_.has_reads() && !lifeline_.stopping()) await_reads();
    if (drives_.has_reads()) return false;
    if (const auto file = drives_.hung_file()) {
      process_.swaps.refuse_turn(store::read_error(weights_.plan().files[*file], ETIMEDOUT));
      return false;
    }
    cache_.value().check_all();
    if (weights_.facts().damage.count % 2 != 0 || weights_.header().has_unchecked) {
      process_.swaps.refuse_turn("a damaged weight is being repaired");
      return false;
    }
    if (!process_.swaps.hand_over()) return false;
    arena.reset();
    tell_gateways(wire::Leaving{});
    server_.close();
    lock_.unlock();
    return true;
  }

  // No client fetches before the dense weights are in place, which is when there is no cache.
  void receive() {
    while (const auto received = server_.try_receive()) {
      if (const auto* query = std::get_if<wire::StatusQuery>(&received->message)) {
        drives_.copies().originals().look_for_changes();
        if (gateways_.size() >= kMostGateways) gateways_.clear();
        gateways_.insert(received->peer);
        server_.send(received->peer, status(*query));
      } else if (cache_) {
        cache_->receive(received->message);
      }
    }
  }

  void tell_gateways(const wire::Message& message) {
    std::erase_if(gateways_, [&](const wire::Peer& peer) { return !server_.send(peer, message); });
  }

  // Unasked, so that /health has it by the time that a request has failed.
  void tell_of_fault() {
    const bool has_fault = drives_.copies().originals().has_fault() || !drives_.failed().empty();
    if (has_fault != std::exchange(had_fault_, has_fault)) tell_gateways(status({}));
  }

  // A successor could not open its files, and the hung reads could land in its slots.
  void tell_of_hang() {
    if (std::atomic<bool>& is_silent = weights_.header().drive_is_silent;
        is_silent != drives_.is_silent())
      is_silent = drives_.is_silent();
    const std::optional<std::uint32_t> file = drives_.hung_file();
    if (file != std::exchange(hung_file_, file))
      process_.swaps.object(file ? store::read_error(weights_.plan().files[*file], ETIMEDOUT) : "");
  }

  void drop_claims_of_dead_clients() {
    store::Directory directory = weights_.directory();
    for (store::ClientId client = 0; client < store::kMaxClients; ++client) {
      if (!directory.has_claims(client)) continue;
      if (const auto lock =
              base::FileLock::try_take_existing(store::client_lock_path(instance_, client))) {
        directory.drop_claims(client);
      }
    }
  }

  wire::LoaderStatus status(const wire::StatusQuery& query) const {
    wire::LoaderStatus status = read_status(weights_, drives_, query);
    status.io = io_;
    status.dense_bytes_loaded = std::max(status.dense_bytes_loaded, dense_bytes_loaded_);
    if (cache_) status.experts_to_repack = cache_->repacker().waiting();
    if (scrubber_ && scrubber_->fault()) status.fault = fault_words(*scrubber_->fault());
    return status;
  }

  // Those that live ask again within a second.
  static constexpr std::size_t kMostGateways = 64;

  const swap::Process& process_;
  base::Lifeline& lifeline_;
  const base::Settings& settings_;
  const base::Instance& instance_;
  const kernels::Kernels& kernels_;
  base::FileLock lock_;
  store::WeightStore weights_;
  std::string io_ = "io_uring";
  Drives drives_;
  wire::Server server_;
  std::set<wire::Peer> gateways_;
  bool had_fault_ = false;
  std::optional<std::uint32_t> hung_file_;
  std::optional<ExpertCache> cache_;
  std::optional<Scrubber> scrubber_;
  std::optional<HeatFile> heat_file_;
  std::uint64_t dense_bytes_loaded_ = 0;
};

// Until a segment has weights, which the files must match, they need only match their headers.
families::Model describe_model(const base::Settings& settings) {
  const base::Instance instance(settings.instance);
  const checkpoint::Checkpoint checkpoint = checkpoint::open_held(instance, settings.source);
  families::Model model = families::describe(checkpoint, settings.load);
  auto segment = store::Segment::attach(instance, store::SegmentKind::kWeights);
  const bool has_weights = segment && !store::WeightSegment::mismatch(*segment, model) &&
                           store::WeightSegment(std::move(*segment), model).facts().dense_ready;
  if (checkpoint.sources.held && !has_weights) {
    for (checkpoint::File& file : model.plan.files) file = checkpoint.sources.held->refresh(file);
  }
  return model;
}

// It is free only once the last loader's reads have drained.
base::FileLock take_lock(const base::Instance& instance) {
  for (store::ClientId client = 0; client < store::kMaxClients; ++client)
    std::ofstream(store::client_lock_path(instance, client), std::ios::app).flush();
  return base::FileLock::wait_for(instance.lock_path("loader"));
}

Opened prepare_to_succeed(const swap::Process& process, const families::Model& model) {
  const bool replaces_client =
      process.record.replaced.contains(model.is_share ? "worker" : "compute");
  store::WeightSegment weights = store::join_weights(process.instance, model, !replaces_client);
  weights.plan_budget(process.settings.budget());
  Opened opened(std::move(weights), process.settings);
  process.predecessor->wait_for_turn();
  return opened;
}

}  // namespace

void serve(const swap::Process& process) {
  const base::Settings& settings = process.settings;
  const families::Model model = describe_model(settings);
  if (!model.skipped.empty()) base::log_info("skipping {}", model.skipped);
  if (const auto& tower = model.senses.vision; tower && tower->files != model.plan.files)
    base::log_info("the vision tower is {}", tower->files.front().path.string());
  if (model.senses.is_refused)
    base::log_warning("the model takes no images, as {}", model.senses.why_blind);
  std::optional<Opened> opened;
  if (process.predecessor) opened.emplace(prepare_to_succeed(process, model));
  base::FileLock lock = take_lock(process.instance);
  if (!opened)
    opened.emplace(adopt_or_create(process.instance, model, settings.budget()), settings);
  Service service(process, std::move(lock), std::move(*opened));
  try {
    service.run();
  } catch (const std::exception& error) {
    if (!service.may_be_stuck()) throw;
    base::log_error("{}", error.what());
    std::_Exit(EXIT_FAILURE);
  }
  process.swaps.await_outcome();
  if (service.may_be_stuck()) std::_Exit(EXIT_SUCCESS);
}

}  // namespace larder::loader
