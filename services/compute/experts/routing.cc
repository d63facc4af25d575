#include "services/compute/experts/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace larder::compute {

Routing::Routing(std::size_t most_picks) {
  picks_.reserve(most_picks);
  rows_.reserve(most_picks);
}

void Routing::reset(std::size_t rows, std::size_t picks_per_row) {
  picks_per_row_ = picks_per_row;
  picks_.resize(rows * picks_per_row);
  rows_.resize(picks_.size());
}

void Routing::sort_by_expert(std::size_t experts) {
  starts_.assign(experts + 1, 0);
  for (Pick& pick : picks_) pick.place = starts_[pick.expert]++;
  experts_.clear();
  for (std::uint32_t expert = 0; expert < experts; ++expert) {
    if (starts_[expert] > 0) experts_.push_back(expert);
  }
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), 0U);
  for (std::size_t i = 0; i < picks_.size(); ++i) {
    picks_[i].place += starts_[picks_[i].expert];
    rows_[picks_[i].place] = i / picks_per_row_;
  }
}

void Routing::assign(std::span<const std::uint32_t> experts, std::span<const std::uint32_t> counts,
                     std::span<const std::uint32_t> rows) {
  experts_.assign(experts.begin(), experts.end());
  rows_.assign(rows.begin(), rows.end());
  starts_.assign(experts.back() + 2, 0);
  for (std::size_t i = 0; i < experts.size(); ++i) starts_[experts[i]] = counts[i];
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), 0U);
}

std::span<const std::uint32_t> Routing::by_weight() {
  weights_.assign(starts_.size(), 0);
  for (const Pick& pick : picks_) {
    if (!std::isnan(pick.weight)) weights_[pick.expert] += pick.weight;
  }
  by_weight_ = experts_;
  std::ranges::sort(by_weight_, std::greater(), [&](std::uint32_t id) { return weights_[id]; });
  return by_weight_;
}

}  // namespace larder::compute
