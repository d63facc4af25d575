// Which experts each token picked in one layer, and the same sorted by expert.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace larder::compute {

struct Assignment {
  std::uint32_t expert = 0;
  float weight = 0;
  std::uint32_t place = 0;  // in the order by expert
};

class Routing {
 public:
  explicit Routing(std::size_t most_assignments);

  void reset(std::size_t rows, std::size_t top_k);

  // The router fills these in, in ascending expert id.
  std::span<Assignment> assignments_of(std::size_t row) {
    return std::span(assignments_).subspan(row * top_k_, top_k_);
  }

  void sort_by_expert(std::size_t experts);

  // In place of all that, for picks that come sorted: counts[i] of `rows` belong to experts[i].
  void assign(std::span<const std::uint32_t> experts, std::span<const std::uint32_t> counts,
              std::span<const std::uint32_t> rows);

  // After sorting: the same experts by their total weight, the heaviest first.
  std::span<const std::uint32_t> by_weight();

  // Those that any row picked, ascending.
  std::span<const std::uint32_t> experts() const { return experts_; }
  std::size_t first_place(std::uint32_t expert) const { return starts_[expert]; }
  std::span<const std::uint32_t> rows_of(std::uint32_t expert) const {
    return std::span(rows_).subspan(starts_[expert], starts_[expert + 1] - starts_[expert]);
  }

 private:
  std::size_t top_k_ = 0;
  std::vector<Assignment> assignments_;
  std::vector<std::uint32_t> rows_;    // for each place
  std::vector<std::uint32_t> starts_;  // each expert's first place, and the end
  std::vector<std::uint32_t> experts_;
  std::vector<std::uint32_t> by_weight_;
  std::vector<float> weights_;  // for each expert
};

}  // namespace larder::compute
