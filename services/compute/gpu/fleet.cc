#include "services/compute/gpu/fleet.h"

#include "shared/base/log.h"
#include "shared/base/units.h"

namespace larder::compute {
namespace {

using Clock = SequenceCopies::Clock;

// A predecessor is gone in far less.
constexpr std::chrono::seconds kMostWaitForVram{10};
// After so long, a conversation's copy leaves its room to experts.
constexpr std::chrono::seconds kCopiesStay{120};

std::string title(const wire::GpuStatus& status) {
  return fmt::format("GPU {}:{}", status.backend, status.number);
}

void leave_off(wire::GpuStatus& status, const std::string& reason) {
  status.state = "off";
  status.reason = reason;
  base::log_warning("{} stays off: {}", title(status), reason);
}

}  // namespace

Fleet::Fleet(Resources& resources, std::vector<program::Track> tracks, GpuOptions options)
    : resources_(resources), tracks_(std::move(tracks)), options_(std::move(options)) {
  for (const auto& [backend, number] : options_.cards)
    crew_.statuses.push_back(
        {.backend = std::string(name_of(backend)), .number = number, .state = "starting"});
  std::packaged_task<Crew(const std::stop_token&)> task(
      [this, statuses = crew_.statuses](const std::stop_token& stop) {
        return open_all(statuses, stop);
      });
  opened_ = task.get_future();
  opener_ = std::jthread(std::move(task));
}

// The device that imported the weights must outlast the others' copies.
Fleet::~Fleet() {
  for (; !crew_.members.empty(); crew_.members.pop_back()) {
    if (Gpu* gpu = crew_.members.back().gpu.get()) gpu->experts.withdraw();
  }
}

// Imported pages are locked, and could no longer be collapsed into huge ones.
void Fleet::await_weights(const std::stop_token& stop) const {
  const Clock::time_point give_up = Clock::now() + kMostWaitForVram;
  while (!stop.stop_requested() && (!resources_.store.weights().is_arena_settled() ||
                                    (Clock::now() < give_up && !resources_.store.is_alone())))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

// Many an integrated GPU is slower than the cores beside it, which reach half of their limit.
void Fleet::check_speed(Gpu& gpu) const {
  if (options_.are_named || gpu.device->card().kind != gpu::Card::Kind::kIntegrated) return;
  const Clock::time_point start = Clock::now();
  const double macs =
      static_cast<double>(resources_.cpu.kernels.exercise(false)) * resources_.cpu.threads.size();
  const double cpu_rate = macs / std::chrono::duration<double>(Clock::now() - start).count() / 2;
  if (gpu.measure_products() < cpu_rate) {
    throw gpu::Error(fmt::format(
        "it is integrated, and multiplies more slowly than the CPU; `--gpu {}` uses it anyway",
        gpu.device->card().name.text()));
  }
}

Fleet::Crew Fleet::open_all(std::vector<wire::GpuStatus> statuses, const std::stop_token& stop) {
  await_weights(stop);
  Crew crew{.statuses = std::move(statuses)};
  std::vector<std::unique_ptr<gpu::Device>> devices;
  std::vector<program::GpuOffer> offers;
  for (std::size_t number = 0; number < options_.cards.size() && !stop.stop_requested(); ++number) {
    try {
      std::unique_ptr<gpu::Device> device = options_.open(options_.cards[number]);
      const bool is_integrated = device->card().kind == gpu::Card::Kind::kIntegrated;
      offers.push_back(
          {device->abilities(),
           program::usable_vram(device->free_bytes(), is_integrated, options_.bytes,
                                options_.share),
           program::takes_layers(device->abilities(), options_.are_named, options_.offload)});
      crew.statuses[number].name = device->card().model;
      devices.push_back(std::move(device));
      crew.members.push_back({.number = number});
    } catch (const std::exception& error) {
      leave_off(crew.statuses[number], error.what());
    }
  }
  if (offers.empty()) return crew;
  const store::WeightLayout& layout = resources_.store.weights().layout();
  crew.placement = std::make_unique<program::GpuPlacement>(
      program::GpuPlacement::Subject{resources_.model.plan, tracks_,
                                     [&](ops::WeightId id) { return layout.streams(id); }},
      offers);
  const auto check_in = [this] {
    if (step_ != nullptr) step_->check_in();
  };
  for (std::size_t index = 0; index < devices.size() && !stop.stop_requested(); ++index) {
    wire::GpuStatus& status = crew.statuses[crew.members[index].number];
    try {
      auto gpu = std::make_unique<Gpu>(
          std::move(devices[index]),
          Gpu::Terms{resources_, tracks_, *crew.placement, index, offers[index].bytes, check_in},
          stop);
      if (stop.stop_requested()) break;
      check_speed(*gpu);
      status.state = "on";
      status.bytes_total = gpu->bytes;
      status.layers = gpu->share.layers;
      status.dense_weights = gpu->share.matrices.size();
      base::log_info(
          "{} ({}) has passed its check, lends {}, and runs {} of {} layers; weights reach it {}",
          title(status), status.name, base::format_bytes(gpu->bytes), status.layers,
          resources_.model.own_layers(),
          gpu->experts.reads_in_place() ? "in place"
          : gpu->has_imported           ? "by DMA"
                                        : "through a ring");
      crew.members[index].gpu = std::move(gpu);
    } catch (const std::exception& error) {
      leave_off(status, error.what());
    }
  }
  return crew;
}

Gpu* Fleet::at(program::GpuPlacement::Device index) const {
  return index && !crew_.members[*index].has_failed ? crew_.members[*index].gpu.get() : nullptr;
}

void Fleet::report(std::vector<wire::GpuStatus>& statuses) const {
  statuses = crew_.statuses;
  for (std::size_t index = 0; index < size(); ++index) {
    const Gpu* gpu = at(index);
    if (gpu == nullptr) continue;
    wire::GpuStatus& own = statuses[crew_.members[index].number];
    own.bytes_used = gpu->bytes - gpu->room.free_bytes();
    own.experts = gpu->experts.residents();
    own.promotions = gpu->experts.promotions();
  }
}

bool Fleet::tend(bool has_prompts) {
  if (opened_.valid()) {
    if (opened_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    crew_ = opened_.get();
    for (const Member& member : crew_.members) {
      if (member.gpu) member.gpu->hand_over();
    }
  }
  const bool sweeps = Clock::now() > next_sweep_;
  if (sweeps) next_sweep_ = Clock::now() + std::chrono::seconds(1);
  bool is_moving = false;
  for (std::size_t index = 0; index < size(); ++index) {
    attempt(index, [&](Gpu& gpu) {
      if (sweeps) gpu.copies.forget_idle(Clock::now() - kCopiesStay);
      is_moving |= gpu.experts.tend(has_prompts);
    });
  }
  free_failed();
  return is_moving;
}

void Fleet::settle() {
  for (std::size_t index = 0; index < size(); ++index) {
    if (Gpu* gpu = at(index)) gpu->experts.settle();
  }
}

// The device itself goes later, since a caller may be in the middle of using it.
void Fleet::fail(std::size_t index, const std::string& reason) {
  Gpu& gpu = *at(index);
  wire::GpuStatus& lost = status(index);
  base::log_warning("{} has failed, and the CPU takes over its work: {}", title(lost), reason);
  lost.state = "off";
  lost.reason = reason;
  lost.bytes_total = lost.layers = lost.dense_weights = 0;
  lost.promotions = gpu.experts.promotions();
  ++lost.fallbacks;
  for (const std::byte* state : gpu.copies.states_ahead()) lost_states_.insert(state);
  gpu.experts.withdraw();
  crew_.members[index].has_failed = true;
}

void Fleet::free_failed() {
  for (Member& member : crew_.members) {
    if (!member.has_failed || !member.gpu) continue;
    // It may be the one that imported the weights, which the others are reading.
    for (std::size_t other = 0; other < size(); ++other)
      attempt(other, [](Gpu& gpu) { gpu.uploader.wait(); });
    member.gpu.reset();
  }
}

void Fleet::give_up() {
  for (std::size_t index = 0; index < size(); ++index) {
    attempt(index, [](Gpu& gpu) {
      gpu.stream.give_up();
      gpu.forget_tables();
      gpu.experts.set_busy_layer({});
      gpu.experts.unstage_those_in_place();
    });
  }
  step_ = nullptr;
}

void Fleet::count_traffic() {
  wire::GpuCounts& counts = resources_.times.gpu;
  for (std::size_t index = 0; index < size(); ++index) {
    if (at(index) == nullptr) continue;
    const gpu::Traffic traffic = std::exchange(at(index)->traffic, {});
    counts.waits += traffic.waits;
    counts.submissions += traffic.submissions;
    counts.replays += traffic.replays;
    counts.bus_bytes += traffic.bus_bytes;
    counts.kv_bytes += traffic.kv_bytes;
  }
}

void Fleet::forget(const std::byte* original) {
  lost_states_.erase(original);
  for (std::size_t index = 0; index < size(); ++index) {
    if (Gpu* gpu = at(index)) gpu->copies.forget(original);
  }
}

bool Fleet::is_ahead(const std::byte* state) const {
  for (std::size_t index = 0; index < size(); ++index) {
    if (at(index) != nullptr && at(index)->copies.is_ahead(state)) return true;
  }
  return is_lost(state);
}

// The page pool is in the middle of a change, so no message is taken meanwhile.
bool Fleet::land(std::byte* state) {
  const Step* step = std::exchange(step_, nullptr);
  for (std::size_t index = 0; index < size(); ++index) {
    attempt(index, [&](Gpu& gpu) {
      if (gpu.copies.is_ahead(state)) gpu.copies.land(state);
    });
  }
  step_ = step;
  count_traffic();
  return !is_lost(state);
}

}  // namespace larder::compute
