// A queue of distinct experts, which any of them can leave in constant time.
#pragma once

#include <list>
#include <unordered_map>

#include "shared/store/expert_table.h"

namespace larder::loader {

class ExpertQueue {
 public:
  ExpertQueue() = default;
  ExpertQueue(const ExpertQueue&) = delete;
  ExpertQueue& operator=(const ExpertQueue&) = delete;

  // The oldest first.
  const std::list<store::ExpertId>& experts() const { return order_; }
  std::size_t size() const { return order_.size(); }
  bool empty() const { return order_.empty(); }
  bool contains(store::ExpertId expert) const { return places_.contains(expert); }
  store::ExpertId front() const { return order_.front(); }

  // One that is there already keeps its place.
  void push(store::ExpertId expert) {
    const auto [place, is_new] = places_.try_emplace(expert);
    if (is_new) place->second = order_.insert(order_.end(), expert);
  }

  void erase(store::ExpertId expert) {
    if (const auto place = places_.extract(expert)) order_.erase(place.mapped());
  }

 private:
  std::list<store::ExpertId> order_;
  std::unordered_map<store::ExpertId, std::list<store::ExpertId>::iterator> places_;
};

}  // namespace larder::loader
