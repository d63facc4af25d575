// Finds out whether the CPU or a GPU is faster at one kind of work. They take turns at the real
// work, and each is judged by its best time, since whatever else happens only adds to it. It is a
// plain value, used by its owner's thread.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <limits>

namespace larder::compute::gpu {

class Race {
 public:
  static constexpr unsigned kTurnsEach = 4;

  bool is_over() const { return turns_ == 2 * kTurnsEach; }
  bool gpu_won() const { return is_over() && best_[1] < best_[0]; }
  bool is_gpus_turn() const { return is_over() ? gpu_won() : turns_ % 2 == 0; }

  // For whichever had its turn.
  void record(double cost) {
    if (is_over()) return;
    double& best = best_[is_gpus_turn() ? 1 : 0];
    best = std::min(best, cost);
    ++turns_;
  }

 private:
  unsigned turns_ = 0;
  std::array<double, 2> best_{std::numeric_limits<double>::max(),
                              std::numeric_limits<double>::max()};
};

// A race for each doubling of the tokens that a matrix is read for.
class Races {
 public:
  Race& at(std::size_t tokens) { return races_[index_of(tokens)]; }

  // The CPU has won for one token and for the most that a step has, and lost for no number.
  bool gpu_is_useless(std::size_t most_tokens) const {
    return races_[0].is_over() && races_[index_of(most_tokens)].is_over() &&
           std::ranges::none_of(races_, &Race::gpu_won);
  }

 private:
  static constexpr std::size_t kRaces = 10;

  static std::size_t index_of(std::size_t tokens) {
    return std::min<std::size_t>(std::bit_width(tokens - 1), kRaces - 1);
  }

  std::array<Race, kRaces> races_;
};

}  // namespace larder::compute::gpu
