#include "services/compute/experts/vram_tier.h"

#include <utility>

namespace larder::compute {

VramTier::VramTier(Resources& resources, gpu::Options options)
    : resources_(resources),
      source_(resources),
      fleet_(source_.make_plan(), std::move(options), source_),
      placement_(fleet_),
      batch_(fleet_, placement_),
      dense_(fleet_, source_.dense_numbers(), resources.cpu, resources.times) {
  uses_.reserve(fleet_.plan().limits.assignments);
}

gpu::ExpertId VramTier::first_of(const ExpertTask& task) const {
  return resources_.store.weights().experts().first_of_layer(task.op.layer);
}

std::span<const gpu::ExpertUse> VramTier::uses_of(const ExpertTask& task,
                                                  std::span<const std::uint32_t> experts) {
  uses_.clear();
  for (const std::uint32_t expert : experts) {
    uses_.push_back({first_of(task) + expert, task.routing.rows_of(expert),
                     task.results[task.routing.first_place(expert)]});
  }
  return uses_;
}

// It stands still during waits for the disk.
VramTier::Clock::time_point VramTier::working_time() const {
  return Clock::now() - std::chrono::nanoseconds(resources_.times.waiting_ns);
}

void VramTier::start(const ExpertTask& task) {
  started_ = true;
  race_ = nullptr;
  {
    const Stopwatch stopwatch(resources_.times.experts_ns);
    batch_.begin(gpu_inputs(task.inputs.rows()), uses_of(task, task.lease.in_vram()));
  }
  if (should_stream(task)) stream(task);
  batch_.close();
}

bool VramTier::should_stream(const ExpertTask& task) {
  if (task.step.use != store::Use::kStream || task.lease.done() ||
      batch_.stage_capacity(first_of(task)) == 0) {
    return false;
  }
  if (fleet_.options().offload) return *fleet_.options().offload;
  raced_assignments_ = task.results.count;
  for (const gpu::ExpertUse& hit : uses_) raced_assignments_ -= hit.rows.size();
  race_ = &races_.at(raced_assignments_ / task.lease.size());
  race_start_ = working_time();
  return race_->is_gpus_turn();
}

void VramTier::stream(const ExpertTask& task) {
  while (!task.lease.done()) {
    const auto ready = task.wait_for(resources_, [&](auto time) { return task.lease.ready(time); });
    const auto wave = ready.first(std::min(ready.size(), batch_.stage_capacity(first_of(task))));
    if (wave.empty()) return;  // no device is left
    const Stopwatch stopwatch(resources_.times.experts_ns);
    batch_.stage(uses_of(task, wave));
    task.lease.release(wave);
  }
}

void VramTier::finish(const ExpertTask& task) {
  if (!std::exchange(started_, false)) return;
  const Stopwatch stopwatch(resources_.times.experts_ns);
  for (const gpu::ExpertId id : batch_.collect()) task.lease.take_back(id - first_of(task));
  if (race_ != nullptr)
    race_->record(static_cast<double>((working_time() - race_start_).count()) / raced_assignments_);
}

}  // namespace larder::compute
