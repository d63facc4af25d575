#include "services/compute/gpu/dense_offload.h"

#include <cassert>
#include <numeric>
#include <utility>

namespace larder::compute::gpu {

DenseOffload::DenseOffload(Fleet& fleet)
    : fleet_(fleet),
      every_row_(fleet.plan().tokens),
      races_(fleet.plan().bundles.size()),
      given_(fleet.size()) {
  std::iota(every_row_.begin(), every_row_.end(), 0);
}

std::optional<std::size_t> DenseOffload::home_of(std::optional<std::size_t> weight) const {
  for (std::size_t index = 0; weight && index < fleet_.size(); ++index) {
    const Gpu* gpu = fleet_.at(index);
    if (gpu != nullptr && gpu->dense[*weight] != nullptr) return index;
  }
  return std::nullopt;
}

unsigned DenseOffload::begin(const cuda::Inputs& inputs, std::span<const DenseUse> uses) {
  const Plan& plan = fleet_.plan();
  unsigned rest = (1U << uses.size()) - 1;
  std::ranges::fill(given_, 0);
  racing_ = nullptr;
  const auto first = std::ranges::find_if(uses, [&](const auto& use) { return holds(use.weight); });
  if (first == uses.end()) return rest;
  assert(uses.size() <= kMostTogether && inputs.tokens <= plan.tokens);
  if (!fleet_.options().offload) {
    racing_ = &races_[plan.dense_kinds[*first->weight]].at(uses.size() - 1);
    if (!racing_->at(inputs.tokens).is_gpus_turn()) return rest;
  }
  fleet_.forget_batches();
  for (std::size_t i = 0; i < uses.size(); ++i) {
    const auto index = home_of(uses[i].weight);
    if (!index) continue;
    const cuda::Task task{fleet_.at(*index)->dense[*uses[i].weight],
                          std::span(every_row_).first(inputs.tokens), uses[i].results};
    fleet_.run(*index, inputs, plan.bundles[plan.dense_kinds[*uses[i].weight]], {&task, 1});
    given_[*index] |= 1U << i;
    rest &= ~(1U << i);
  }
  fleet_.close_batches();
  return rest;
}

unsigned DenseOffload::collect(std::size_t tokens) {
  unsigned lost = 0;
  for (std::size_t index = 0; index < fleet_.size(); ++index) {
    if (given_[index] == 0) continue;
    if (fleet_.collect(index)) {
      fleet_.status(index).dense_rows += std::popcount(given_[index]) * tokens;
    } else {
      lost |= given_[index];
    }
  }
  return lost;
}

void DenseOffload::judge(std::size_t tokens, std::span<const DenseUse> uses, Clock::duration time) {
  if (racing_ == nullptr) return;
  racing_->at(tokens).record(static_cast<double>(time.count()) / tokens);
  const Plan& plan = fleet_.plan();
  if (!racing_->gpu_is_useless(plan.tokens)) return;
  for (const DenseUse& use : uses) {
    if (const auto index = home_of(use.weight)) {
      Gpu& gpu = *fleet_.at(*index);
      gpu.room.give(std::exchange(gpu.dense[*use.weight], nullptr),
                    plan.bundles[plan.dense_kinds[*use.weight]].bytes);
    }
  }
}

}  // namespace larder::compute::gpu
