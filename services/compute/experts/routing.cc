#include "services/compute/experts/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/ops/ops.h"

namespace larder::compute {

Routing::Routing(std::size_t most_assignments, std::size_t most_experts) {
  for (auto* list : {&places_, &rows_}) list->reserve(most_assignments);
  for (auto* list : {&starts_, &experts_, &by_weight_}) list->reserve(most_experts + 1);
  weights_.reserve(most_experts + 1);
}

void Routing::sort(const ops::View<std::uint32_t>& ids, std::size_t experts) {
  top_k_ = std::max<std::size_t>(ids.width, 1);
  const auto expert_of = [&](std::size_t i) {
    return ids.width == 0 ? 0 : ids[i / top_k_][i % top_k_];
  };
  places_.resize(ids.count * top_k_);
  starts_.assign(experts + 1, 0);
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const std::uint32_t expert = expert_of(i);
    assert(expert < experts || expert == ops::kNoExpert);
    places_[i] = expert == ops::kNoExpert ? kNoPlace : starts_[expert]++;
  }
  experts_.clear();
  for (std::uint32_t expert = 0; expert < experts; ++expert) {
    if (starts_[expert] > 0) experts_.push_back(expert);
  }
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), 0U);
  rows_.resize(starts_.back());
  for (std::size_t i = 0; i < places_.size(); ++i) {
    if (places_[i] == kNoPlace) continue;
    places_[i] += starts_[expert_of(i)];
    rows_[places_[i]] = i / top_k_;
  }
}

std::size_t Routing::kept(std::size_t row) const {
  const std::span places = std::span(places_).subspan(row * top_k_, top_k_);
  return std::ranges::find(places, kNoPlace) - places.begin();
}

void Routing::assign(std::span<const std::uint32_t> experts, std::span<const std::uint32_t> counts,
                     std::span<const std::uint32_t> rows) {
  experts_.assign(experts.begin(), experts.end());
  rows_.assign(rows.begin(), rows.end());
  starts_.assign(experts.back() + 2, 0);
  for (std::size_t i = 0; i < experts.size(); ++i) starts_[experts[i]] = counts[i];
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), 0U);
}

std::span<const std::uint32_t> Routing::by_weight(const ops::View<std::uint32_t>& ids,
                                                  const Rows& weights) {
  weights_.assign(starts_.size(), 0);
  for (std::size_t row = 0; row < ids.count; ++row) {
    for (std::size_t i = 0; i < ids.width && ids[row][i] != ops::kNoExpert; ++i) {
      if (!std::isnan(weights[row][i])) weights_[ids[row][i]] += weights[row][i];
    }
  }
  by_weight_ = experts_;
  std::ranges::sort(by_weight_, std::greater(), [&](std::uint32_t id) { return weights_[id]; });
  return by_weight_;
}

}  // namespace larder::compute
