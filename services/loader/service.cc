#include "services/loader/service.h"

#include <malloc.h>

#include <unistd.h>
#include <algorithm>
#include <cmath>

#include <chrono>
#include <fstream>
#include <future>
#include <thread>

#include "services/loader/adoption.h"
#include "services/loader/dense_loader.h"
#include "services/loader/expert_cache.h"
#include "services/loader/fault.h"
#include "services/loader/heat.h"
#include "shared/base/error.h"
#include "shared/base/file_lock.h"
#include "shared/base/log.h"
#include "shared/checkpoint/holder.h"
#include "shared/checkpoint/input_file.h"
#include "shared/families/identity.h"
#include "shared/store/inheritance.h"
#include "shared/store/state_file.h"
#include "shared/wire/socket.h"

namespace larder::loader {
namespace {

using Clock = std::chrono::steady_clock;

// How often an idle loader reads the routing rings and looks for dead clients.
constexpr std::chrono::milliseconds kTick = base::Lifeline::kTick;

class Service {
 public:
  Service(const base::Settings& settings, const families::Model& model, base::Lifeline& lifeline)
      : lifeline_(lifeline),
        model_(model),
        state_dir_(settings.state_dir),
        instance_(settings.instance),
        kernels_(kernels::select_kernels(settings.isa)),
        wants_all_(model.is_share),
        threads_(settings.threads.value_or(base::inspect_host().cores)),
        lock_(take_lock(instance_)),
        weights_(adopt_or_create(instance_, model, settings.budget())),
        drives_(weights_.files(), make_reader(settings.io),
                settings.io != base::IoMethod::kBuffered, weights_.bytes_read()),
        server_(instance_.endpoint("loader")) {
    Originals& originals = drives_.copies().originals();
    originals.verify_with([this](std::uint32_t index, const checkpoint::File& file) {
      return weights_.verify(model_, index, file);
    });
    drives_.copies().add_mirrors(settings.source.mirrors, model);
    if (!std::ranges::all_of(originals.copies(), &OpenCopy::direct)) {
      io_ = "buffered";
      base::log_warning("reading through the page cache, without O_DIRECT, which is slower");
    }
  }

  void run() {
    if (!weights_.header().dense_ready) load_dense();
    // Only now, so that the dense weights are hashed on a free core.
    const std::jthread grower([this](const std::stop_token& stop) { grow_arena(stop); });
    if (!state_dir_.empty()) heat_file_.emplace(weights_, model_, state_dir_);
    ExpertCache cache(weights_, drives_, kernels_);
    if (wants_all_) cache.fill();
    ++weights_.header().loader_epoch;
    weights_.header().arrivals.raise();
    const wire::LoaderStatus now = status(&cache, {});
    base::log_info("{} of dense weights; room for {} of {} experts; {} in all; reading with {}",
                   base::format_bytes(now.dense_bytes), now.expert_slots, now.experts_total,
                   base::format_bytes(now.memory_bytes), io_);
    ::malloc_trim(0);
    if (heat_file_) lifeline_.defer_stop();
    lifeline_.report_ready();

    for (auto next_tick = Clock::now(); !lifeline_.stopping();) {
      lifeline_.tick();
      if (Clock::now() >= next_tick) {
        drop_claims_of_dead_clients();
        drives_.copies().tend();
        if (const auto rate = drives_.copies().bytes_per_second())
          weights_.header().disk_bytes_per_second = *rate;
        next_tick = Clock::now() + kTick;
      }
      receive(&cache);
      const bool has_more = cache.advance();
      tell_of_fault(cache);
      if (!has_more) server_.wait(kTick, drives_.descriptor());
    }
  }

 private:
  // It is free only once the last loader's reads have drained.
  static base::FileLock take_lock(const base::Instance& instance) {
    instance.create_folder();
    instance.count_start("loader");
    for (store::ClientId client = 0; client < store::kMaxClients; ++client)
      std::ofstream(store::client_lock_path(instance, client), std::ios::app).flush();
    return base::FileLock::wait_for(instance.lock_path("loader"));
  }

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
    // A bad folder stops a first start, but not a restart beside open streams.
    if (!state_dir_.empty()) store::create_state_folder(state_dir_);
    std::future<families::Digests> samples = std::async(std::launch::async, [this] {
      families::Digests digests(model_);
      for (std::uint32_t i = 0; i < model_.plan.files.size(); ++i) {
        digests.read_samples(i, model_.plan.files[i]);
        lifeline_.tick();
      }
      return digests;
    });
    families::Digests digests(model_);
    DenseLoader dense(weights_, drives_, kernels_, threads_, &digests);
    while (dense.advance()) {
      if (dense.bytes_loaded() > dense_bytes_loaded_) lifeline_.tick();
      dense_bytes_loaded_ = dense.bytes_loaded();
      receive(nullptr);
      server_.wait(kTick, drives_.descriptor());
    }
    weights_.record(digests += samples.get());
    for (const checkpoint::File& file : weights_.files()) {  // those with no dense weight too
      const checkpoint::File now = checkpoint::inspect_file(file);
      if (now.bytes != file.bytes || now.modified_ns != file.modified_ns)
        store::fail_to_read(file, ESTALE);
    }
    if (!state_dir_.empty()) store::claim_inheritance(state_dir_, model_, digests.identity());
    weights_.header().dense_ready = true;
  }

  // Taking gigabytes takes seconds, which no request should wait for.
  void grow_arena(const std::stop_token& stop) const {
    for (std::uint64_t at = weights_.layout().pools.front();
         at < weights_.layout().end && !stop.stop_requested(); at += store::kHugePageBytes) {
      weights_.segment().populate(at, 1);
    }
    if (!stop.stop_requested()) weights_.header().arena_grown = true;
  }

  // No client fetches before the dense weights are in place, which is when there is no cache.
  void receive(ExpertCache* cache) {
    while (const auto received = server_.try_receive()) {
      if (const auto* query = std::get_if<wire::StatusQuery>(&received->message)) {
        drives_.copies().originals().look_for_changes();
        gateway_ = received->peer;
        server_.send(received->peer, status(cache, *query));
      } else if (cache != nullptr) {
        cache->receive(received->message);
      }
    }
  }

  // Unasked, so that /health has it by the time that a request has failed.
  void tell_of_fault(const ExpertCache& cache) {
    const bool has_fault = drives_.copies().originals().has_fault();
    if (has_fault != std::exchange(had_fault_, has_fault) && !gateway_.empty())
      server_.send(gateway_, status(&cache, {}));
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

  wire::LayerStatus layer_status(std::size_t layer) const {
    wire::LayerStatus status;
    for (std::size_t i = 0; i < weights_.plan().layers[layer].experts.size(); ++i) {
      const store::ExpertId id = weights_.experts().first_of_layer(layer) + i;
      status.tiers += weights_.directory().in_vram(id) ? '2' : weights_.resident(id) ? '1' : '0';
      status.heat +=
          static_cast<char>('0' + std::clamp(std::ilogb(weights_.heat()[id].load()), -11, -2) + 11);
    }
    return status;
  }

  // For each file, and then for each mirror.
  std::vector<wire::DriveStatus> drive_statuses() const {
    std::vector<wire::DriveStatus> statuses;
    const auto add = [&](const std::string& path, const Copies::Drive& drive) {
      statuses.push_back({path, weights_.bytes_read()[statuses.size()], drive.is_on, drive.reason,
                          static_cast<std::uint64_t>(drive.pace.bytes_per_second().value_or(0))});
    };
    const Copies& copies = drives_.copies();
    for (const Copies::Copy& original : copies.originals().copies())
      add(original->place.file.path, copies.drives()[original->drive]);
    for (const Copies::Drive& drive : copies.drives().subspan(1)) add(drive.mirror, drive);
    return statuses;
  }

  wire::LoaderStatus status(const ExpertCache* cache, const wire::StatusQuery& query) const {
    const store::WeightHeader& header = weights_.header();
    wire::LoaderStatus status{.pid = ::getpid(),
                              .io = io_,
                              .dense_bytes = stored_dense_bytes(weights_.plan()),
                              .memory_bytes = header.memory_bytes,
                              .experts_total = weights_.experts().size(),
                              .hits = header.hits,
                              .misses = header.misses,
                              .prefetches_used = header.prefetches_used};
    status.prefetches_wasted =
        header.prefetches - std::min<std::uint64_t>(header.prefetches, status.prefetches_used);
    if (cache != nullptr) status.experts_to_repack = cache->repacker().waiting();
    status.dense_bytes_loaded = header.dense_ready ? status.dense_bytes : dense_bytes_loaded_;
    for (std::size_t i = 0; i < weights_.experts().size_classes().size(); ++i) {
      const store::SizeClass& size = weights_.experts().size_classes()[i];
      status.expert_slots += capacity(weights_, i);
      status.expert_cache_bytes += header.slots[i] * size.slot_bytes;
    }
    for (store::ExpertId id = 0; id < status.experts_total; ++id) {
      status.experts_resident += weights_.resident(id) ? 1 : 0;
      status.pins += weights_.directory().pinned(id) ? 1 : 0;
    }
    for (std::size_t layer = 0; query.with_layers && layer < weights_.plan().layers.size(); ++layer)
      status.layers.push_back(layer_status(layer));
    status.drives = drive_statuses();
    status.fault = find_fault(weights_, drives_.copies());
    for (const auto& counter : weights_.bytes_read()) status.bytes_read += counter;
    return status;
  }

  base::Lifeline& lifeline_;
  const families::Model& model_;
  std::filesystem::path state_dir_;
  base::Instance instance_;
  const kernels::Kernels& kernels_;
  bool wants_all_;  // of its experts in RAM, before any is asked for
  std::size_t threads_;
  base::FileLock lock_;
  store::WeightSegment weights_;
  std::string io_ = "io_uring";
  Drives drives_;
  wire::Server server_;
  wire::Peer gateway_;  // whoever last asked for the status
  bool had_fault_ = false;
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
                           store::WeightSegment(std::move(*segment), model).header().dense_ready;
  if (checkpoint.sources.held && !has_weights) {
    for (checkpoint::File& file : model.plan.files) file = checkpoint.sources.held->refresh(file);
  }
  return model;
}

}  // namespace

void serve(const base::Settings& settings, base::Lifeline& lifeline) {
  const families::Model model = describe_model(settings);
  if (!model.skipped.empty()) base::log_info("skipping {}", model.skipped);
  Service(settings, model, lifeline).run();
}

}  // namespace larder::loader
