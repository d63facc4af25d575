#include "shared/policy/eviction.h"

#include <algorithm>
#include <numeric>

namespace larder::policy {
namespace {

constexpr float kQuickRate = 0.5F;
constexpr float kSlowRate = 0.03F;
constexpr float kQuickShare = 0.25F;
constexpr float kRateVotes = 1.0F / 6;  // what an expert's own rate weighs beside the precedents
constexpr float kWarmRate = 0.1F;
// Keeps the averages clear of denormal numbers, and the rate clear of zero.
constexpr float kLeastRate = 1e-20F;

}  // namespace

float Eviction::Use::rate() const { return kQuickShare * quick + (1 - kQuickShare) * slow; }

Eviction::Eviction(std::span<const std::uint32_t> experts_per_layer)
    : precedents_(experts_per_layer.size(),
                  std::reduce(experts_per_layer.begin(), experts_per_layer.end())) {
  for (std::uint32_t layer = 0; layer < experts_per_layer.size(); ++layer) {
    layer_starts_.push_back(experts_.size());
    experts_.insert(experts_.end(), experts_per_layer[layer], {kLeastRate, kLeastRate, layer});
  }
  layer_starts_.push_back(experts_.size());
}

void Eviction::seed(ExpertId expert, float rate) {
  experts_.at(expert).slow = std::max(rate, kLeastRate);
}

void Eviction::observe(std::uint32_t layer, std::span<const ExpertId> routed) {
  current_layer_ = layer;
  for (ExpertId id = layer_starts_.at(layer); id < layer_starts_.at(layer + 1); ++id) {
    Use& use = experts_[id];
    use.quick = std::max(use.quick * (1 - kQuickRate), kLeastRate);
    use.slow = std::max(use.slow * (1 - kSlowRate), kLeastRate);
    use.was_routed = false;
  }
  for (const ExpertId id : routed) {
    Use& use = experts_.at(id);
    use.quick += kQuickRate;
    use.slow += kSlowRate;
    use.was_routed = true;
  }
  precedents_.observe(layer, routed);
}

bool Eviction::yields_to_prefetch(ExpertId resident, ExpertId prefetched) const {
  const float rate = experts_[resident].rate();
  return rate < kWarmRate || rate <= experts_[prefetched].rate();
}

float Eviction::expected_wait(ExpertId expert) {
  const Use& use = experts_[expert];
  if (use.was_routed && use.layer == current_layer_) return 0;
  const std::uint32_t layers = layer_starts_.size() - 1;
  const std::uint32_t ahead =
      use.layer - current_layer_ + (use.layer > current_layer_ ? 0 : layers);
  const auto passed_over = [&](const Precedents::Poll& poll) {
    const float chance = (kRateVotes * use.rate() + poll.votes[expert]) / (kRateVotes + poll.total);
    return std::max(1 - chance, 0.0F);
  };
  const auto& [next, after] = precedents_.polls();
  return static_cast<float>(ahead) / layers +
         passed_over(next) * (1 + passed_over(after) / use.rate());
}

}  // namespace larder::policy
