// The expert cache's eviction policy. It does no I/O and holds no slots, so the loader and `larder
// replay` run the same code. Each owns one, and uses it from one thread.
//
// An expert's rate mixes a quick and a slow moving average of its uses per token. The rate
// estimates the chance that a token routes to it. For the next two tokens, the precedents adjust
// that estimate. The victim is the expert with the longest expected wait until its next use.
//
// Votes only shorten a wait, so the rate alone bounds it. Each layer's residents are kept in order
// of rate, and the search for a victim looks only at the few whose bound could win.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "shared/policy/precedents.h"

namespace larder::policy {

class Eviction {
 public:
  // Victims are chosen within a pool.
  explicit Eviction(std::span<const std::uint32_t> experts_per_layer, std::size_t pools = 1);

  // Starts an expert from its uses per token in an earlier run.
  void seed(ExpertId expert, float rate);

  // The experts that one token was routed to in one layer, ascending.
  void observe(std::uint32_t layer, std::span<const ExpertId> routed);

  // Only a resident can be a victim.
  void admit(std::size_t pool, ExpertId expert);
  void remove(std::size_t pool, ExpertId expert);

  // The expert to evict, among those that `may_evict` allows. Of equals, it is in the layer that
  // comes round last.
  template <typename Predicate>
  std::optional<ExpertId> victim(std::size_t pool, Predicate may_evict) {
    std::optional<ExpertId> best;
    float longest = -1;
    for (std::uint32_t back = 0; back < layers(); ++back) {
      const std::uint32_t layer = current_layer_ - back + (back > current_layer_ ? layers() : 0);
      const std::span<const Resident> residents = by_falling_rate(pool, layer);
      for (auto one = residents.rbegin(); one != residents.rend(); ++one) {
        if (wait_with(layer, one->rate, {}) <= longest) break;
        if (!may_evict(one->expert)) continue;
        if (const float wait = expected_wait(one->expert); wait > longest) {
          longest = wait;
          best = one->expert;
        }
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

  struct Resident {
    float rate = 0;
    ExpertId expert = 0;
  };

  // A pool's residents in one layer.
  struct Group {
    std::vector<Resident> residents;  // the coldest last
    bool is_stale = false;            // their rates have changed since
  };

  std::uint32_t layers() const { return layer_starts_.size() - 1; }
  Group& group(std::size_t pool, std::uint32_t layer) { return groups_[pool * layers() + layer]; }
  void mark_stale(std::uint32_t layer);
  std::span<const Resident> by_falling_rate(std::size_t pool, std::uint32_t layer);
  float wait_with(std::uint32_t layer, float rate, Precedents::Votes votes);

  std::vector<Use> experts_;
  std::vector<Group> groups_;
  std::vector<ExpertId> layer_starts_;  // and the end
  std::uint32_t current_layer_ = 0;
  Precedents precedents_;
};

}  // namespace larder::policy
