// A map of bounded weight, from which the least recently used go first.
#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <optional>
#include <utility>

namespace larder::gateway::generation {

template <typename Key, typename Value>
class Recent {
 public:
  struct Entry {
    Key key;
    Value value;
    std::size_t weight;
  };

  explicit Recent(std::size_t most_weight) : most_weight_(most_weight) {}

  // False, changing nothing, if it is heavier than the bound.
  bool put(const Key& key, Value value, std::size_t weight) {
    if (weight > most_weight_) return false;
    take(key);
    while (weight_ + weight > most_weight_) take(entries_.front().key);
    index_.emplace(key, entries_.insert(entries_.end(), {key, std::move(value), weight}));
    weight_ += weight;
    return true;
  }

  // Finding one counts as a use.
  std::optional<Value> find(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return std::nullopt;
    entries_.splice(entries_.end(), entries_, found->second);
    return found->second->value;
  }

  std::optional<Value> take(const Key& key) {
    const auto node = index_.extract(key);
    if (!node) return std::nullopt;
    std::optional<Value> value = std::move(node.mapped()->value);
    weight_ -= node.mapped()->weight;
    entries_.erase(node.mapped());
    return value;
  }

  // The next to go first.
  const std::list<Entry>& entries() const { return entries_; }

 private:
  std::size_t most_weight_;
  std::size_t weight_ = 0;
  std::list<Entry> entries_;
  std::map<Key, typename std::list<Entry>::iterator> index_;
};

}  // namespace larder::gateway::generation
