#include "services/compute/experts/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace larder::compute {

Routing::Routing(std::size_t most_assignments) {
  assignments_.reserve(most_assignments);
  rows_.reserve(most_assignments);
}

void Routing::reset(std::size_t rows, std::size_t top_k) {
  top_k_ = top_k;
  assignments_.resize(rows * top_k);
  rows_.resize(assignments_.size());
}

void Routing::sort_by_expert(std::size_t experts) {
  starts_.assign(experts + 1, 0);
  for (Assignment& assignment : assignments_) assignment.place = starts_[assignment.expert]++;
  experts_.clear();
  for (std::uint32_t expert = 0; expert < experts; ++expert) {
    if (starts_[expert] > 0) experts_.push_back(expert);
  }
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), 0U);
  for (std::size_t i = 0; i < assignments_.size(); ++i) {
    assignments_[i].place += starts_[assignments_[i].expert];
    rows_[assignments_[i].place] = i / top_k_;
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
  for (const Assignment& assignment : assignments_) {
    if (!std::isnan(assignment.weight)) weights_[assignment.expert] += assignment.weight;
  }
  by_weight_ = experts_;
  std::ranges::sort(by_weight_, std::greater(), [&](std::uint32_t id) { return weights_[id]; });
  return by_weight_;
}

}  // namespace larder::compute
