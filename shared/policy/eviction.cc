#include "shared/policy/eviction.h"

#include <algorithm>
#include <cassert>
#include <functional>
#include <utility>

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

Eviction::Eviction(std::span<const std::uint32_t> experts_per_layer, std::size_t pools)
    : groups_(pools * experts_per_layer.size()), precedents_(experts_per_layer) {
  for (std::uint32_t layer = 0; layer < experts_per_layer.size(); ++layer) {
    layer_starts_.push_back(experts_.size());
    experts_.insert(experts_.end(), experts_per_layer[layer], {kLeastRate, kLeastRate, layer});
  }
  layer_starts_.push_back(experts_.size());
}

void Eviction::seed(ExpertId expert, float rate) {
  experts_.at(expert).slow = std::max(rate, kLeastRate);
  mark_stale(experts_[expert].layer);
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
  mark_stale(layer);
  precedents_.observe(layer, routed);
}

void Eviction::mark_stale(std::uint32_t layer) {
  for (std::size_t i = layer; i < groups_.size(); i += layers()) groups_[i].is_stale = true;
}

void Eviction::admit(std::size_t pool, ExpertId expert) {
  const Use& use = experts_.at(expert);
  std::vector<Resident>& residents = group(pool, use.layer).residents;
  by_falling_rate(pool, use.layer);
  residents.insert(std::ranges::upper_bound(residents, use.rate(), std::greater(), &Resident::rate),
                   {use.rate(), expert});
}

void Eviction::remove(std::size_t pool, ExpertId expert) {
  std::vector<Resident>& residents = group(pool, experts_.at(expert).layer).residents;
  const auto found =
      std::ranges::find(residents.rbegin(), residents.rend(), expert, &Resident::expert);
  assert(found != residents.rend());
  residents.erase(std::next(found).base());
}

// An insertion sort, since a token moves few experts.
std::span<const Eviction::Resident> Eviction::by_falling_rate(std::size_t pool,
                                                              std::uint32_t layer) {
  Group& own = group(pool, layer);
  std::vector<Resident>& residents = own.residents;
  if (!std::exchange(own.is_stale, false)) return residents;
  for (std::size_t i = 0; i < residents.size(); ++i) {
    const Resident moved{experts_[residents[i].expert].rate(), residents[i].expert};
    std::size_t to = i;
    for (; to > 0 && residents[to - 1].rate < moved.rate; --to) residents[to] = residents[to - 1];
    residents[to] = moved;
  }
  return residents;
}

bool Eviction::yields_to_prefetch(ExpertId resident, ExpertId prefetched) const {
  const float rate = experts_[resident].rate();
  return rate < kWarmRate || rate <= experts_[prefetched].rate();
}

float Eviction::expected_wait(ExpertId expert) {
  const Use& use = experts_[expert];
  if (use.was_routed && use.layer == current_layer_) return 0;
  return wait_with(use.layer, use.rate(), precedents_.votes(use.layer, expert));
}

float Eviction::wait_with(std::uint32_t layer, float rate, Precedents::Votes votes) {
  const std::uint32_t ahead = layer - current_layer_ + (layer > current_layer_ ? 0 : layers());
  const Precedents::Votes total = precedents_.total();
  const auto passed_over = [&](std::size_t turn) {
    const float chance = (kRateVotes * rate + votes[turn]) / (kRateVotes + total[turn]);
    return std::max(1 - chance, 0.0F);
  };
  return static_cast<float>(ahead) / layers() + passed_over(0) * (1 + passed_over(1) / rate);
}

}  // namespace larder::policy
