// The experts that a client's latest prefetch names, and how far the loader has got with them. The
// expert cache owns it, on its thread.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "shared/store/directory.h"

namespace larder::loader {

class PrefetchList {
 public:
  PrefetchList(store::Directory directory, std::size_t all_experts)
      : directory_(directory), ranks_(all_experts) {}

  // An expert that is no longer named stops counting as prefetched.
  void replace(std::span<const store::ExpertId> experts) {
    for (const store::ExpertId expert : experts_) ranks_[expert] = 0;
    for (std::uint32_t rank = 0; const store::ExpertId expert : experts) ranks_[expert] = ++rank;
    for (const store::ExpertId expert : experts_) {
      if (!names(expert)) directory_.settle_prefetch(expert);
    }
    experts_.assign(experts.begin(), experts.end());
    cursor_ = 0;
  }

  bool names(store::ExpertId expert) const { return ranks_[expert] != 0; }
  bool precedes(store::ExpertId one, store::ExpertId other) const {
    return ranks_[one] < ranks_[other];
  }
  std::span<const store::ExpertId> experts() const { return experts_; }
  std::span<const store::ExpertId> after(store::ExpertId expert) const {
    return experts().subspan(ranks_[expert]);
  }

  bool has_next() const { return cursor_ < experts_.size(); }
  store::ExpertId next() const { return experts_[cursor_]; }
  void step() { ++cursor_; }
  void skip_past(store::ExpertId expert) { cursor_ = ranks_[expert]; }  // if it is named
  void stop() { cursor_ = experts_.size(); }                            // they stay named

 private:
  store::Directory directory_;
  std::vector<store::ExpertId> experts_;
  std::vector<std::uint32_t> ranks_;  // for each expert: its place, from 1, or 0 if it is not named
  std::size_t cursor_ = 0;
};

}  // namespace larder::loader
