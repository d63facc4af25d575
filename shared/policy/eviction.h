// The expert cache's eviction policy. It does no I/O and holds no slots, so the loader and `larder
// replay` run the same code. Each owns one, and uses it from one thread.
//
// An expert's rate mixes a quick and a slow moving average of its uses per token. The rate
// estimates the chance that a token routes to it. For the next two tokens, the precedents adjust
// that estimate. The victim is the expert with the longest expected wait until its next use.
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

  // Starts an expert from its uses per token in an earlier run.
  void seed(ExpertId expert, float rate);

  // The experts that one token was routed to in one layer, ascending.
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

  // False if the resident is warm, and hotter than the expert to be prefetched.
  bool yields_to_prefetch(ExpertId resident, ExpertId prefetched) const;

  // In tokens. Zero for the experts observed last, which are in use.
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
