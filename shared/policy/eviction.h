// The cache policy: which expert to give up. It does no I/O and holds no slots, so the loader and
// `larder replay` run the same code. One thread uses it.
//
// Two moving averages of an expert's use a token, a quick and a slow one, are mixed into its rate.
// That is its chance of being picked at each turn of its layer, except that for the next two turns
// the precedents have a say. The victim has the longest expected wait.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "shared/policy/precedents.h"

namespace larder::policy {

class Eviction {
 public:
  explicit Eviction(std::span<const std::uint32_t> experts_per_layer);

  // Starts an expert from its use a token in an earlier run.
  void seed(ExpertId expert, float rate);

  // One layer's picks for one token, ascending.
  void observe(std::uint32_t layer, std::span<const ExpertId> routed);

  // The index in `residents` of the expert to evict, among those that `may_evict` allows.
  template <typename Predicate>
  std::optional<std::size_t> victim(std::span<const ExpertId> residents, Predicate may_evict) {
    std::optional<std::size_t> best;
    float longest = -1;
    for (std::size_t i = 0; i < residents.size(); ++i) {
      const float wait = expected_wait(residents[i]);
      if (wait > longest && may_evict(residents[i])) {
        longest = wait;
        best = i;
      }
    }
    return best;
  }

  // False if the resident is warm, and hotter than the expert that is only guessed.
  bool yields_to_prefetch(ExpertId resident, ExpertId prefetched) const;

  // In tokens. Zero for the latest picks, which are in use.
  float expected_wait(ExpertId expert);

 private:
  struct Use {
    float rate() const;

    float quick = 0;
    float slow = 0;
    std::uint32_t layer = 0;
    bool was_routed = false;  // when its layer was last observed
  };

  std::vector<Use> experts_;
  std::vector<ExpertId> layer_starts_;  // and the end
  std::uint32_t current_layer_ = 0;
  Precedents precedents_;
};

}  // namespace larder::policy
