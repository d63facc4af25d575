#include "services/compute/gpu/expert_batch.h"

#include <cassert>

namespace larder::compute::gpu {

ExpertBatch::ExpertBatch(Fleet& fleet, const Placement& placement)
    : fleet_(fleet), placement_(placement) {
  const std::size_t most = fleet.plan().limits.assignments;
  tasks_.reserve(most);
  given_.reserve(most);
  lost_.reserve(most);
}

void ExpertBatch::give(std::size_t index, const ExpertUse& use, const std::byte* place) {
  tasks_.push_back({place, use.rows, use.results});
  given_.push_back({use.id, index, use.rows.size()});
}

void ExpertBatch::begin(const cuda::Inputs& inputs, std::span<const ExpertUse> hits) {
  fleet_.forget_batches();
  inputs_ = inputs;
  given_.clear();
  lost_.clear();
  for (const ExpertUse& hit : hits) {
    assert(fleet_.plan().kinds[hit.id] == fleet_.plan().kinds[hits[0].id]);
    if (!placement_.home_of(hit.id).arrived) lost_.push_back(hit.id);
  }
  for (std::size_t index = 0; index < fleet_.size() && !hits.empty(); ++index) {
    tasks_.clear();
    for (const ExpertUse& hit : hits) {
      const Placement::Home& home = placement_.home_of(hit.id);
      if (home.arrived && home.gpu == index) give(index, hit, home.place);
    }
    fleet_.run(index, inputs_, fleet_.plan().bundle_of(hits[0].id), tasks_);
  }
}

std::size_t ExpertBatch::stage_capacity(ExpertId id) const {
  const Plan& plan = fleet_.plan();
  if (!plan.kinds[id] || plan.bundle_of(id).bytes > plan.staged_bytes) return 0;
  std::size_t capacity = 0;
  for (std::size_t index = 0; index < fleet_.size(); ++index) {
    if (const Gpu* gpu = fleet_.at(index)) capacity += gpu->stage_experts;
  }
  return capacity;
}

void ExpertBatch::stage(std::span<const ExpertUse> uses) {
  for (std::size_t turn = 0; turn < fleet_.size() && !uses.empty(); ++turn) {
    next_gpu_ = (next_gpu_ + 1) % fleet_.size();
    const Gpu* gpu = fleet_.at(next_gpu_);
    const std::size_t count = gpu != nullptr ? std::min(gpu->stage_experts, uses.size()) : 0;
    if (count > 0) stage_on(next_gpu_, uses.first(count));
    uses = uses.subspan(count);
  }
  for (const ExpertUse& use : uses) lost_.push_back(use.id);
  for (std::size_t index = 0; index < fleet_.size(); ++index)
    fleet_.attempt(index, [](Gpu& gpu) { gpu.device->wait(kStaged); });
}

// One stage fills while the other is multiplied.
void ExpertBatch::stage_on(std::size_t index, std::span<const ExpertUse> uses) {
  Gpu& gpu = *fleet_.at(index);
  const std::size_t stage = gpu.next_stage++ % Gpu::kStages;
  const std::size_t bytes = fleet_.plan().staged_bytes;
  assert(fleet_.plan().bundle_of(uses[0].id).bytes <= bytes);
  std::byte* const places = gpu.staging + stage * gpu.stage_experts * bytes;
  tasks_.clear();
  for (std::size_t i = 0; i < uses.size(); ++i) give(index, uses[i], places + i * bytes);
  fleet_.attempt(index, [&](Gpu& on) {
    on.device->hold_until(cuda::Queue::kCopy, kFirstStageUsed + stage);
    for (std::size_t i = 0; i < uses.size(); ++i)
      cuda::upload(*on.device, fleet_.source().expert(uses[i].id), places + i * bytes, on.landing);
    on.device->mark(cuda::Queue::kCopy, kStaged);
    on.device->hold_until(cuda::Queue::kWork, kStaged);
  });
  fleet_.run(index, inputs_, fleet_.plan().bundle_of(uses[0].id), tasks_);
  fleet_.attempt(index,
                 [&](Gpu& on) { on.device->mark(cuda::Queue::kWork, kFirstStageUsed + stage); });
}

std::span<const ExpertId> ExpertBatch::collect() {
  for (std::size_t index = 0; index < fleet_.size(); ++index) {
    const bool lasted = fleet_.collect(index);
    for (const Given& given : given_) {
      if (given.gpu != index) continue;
      if (lasted) fleet_.status(index).assignments += given.tokens;
      if (!lasted) lost_.push_back(given.id);
    }
  }
  given_.clear();
  return lost_;
}

}  // namespace larder::compute::gpu
