#include "shared/mirror/extents.h"

#include <algorithm>

namespace larder::mirror {

void Extents::add(Extent extent) {
  if (extent.begin >= extent.end) return;
  auto next = ends_.upper_bound(extent.begin);
  if (next != ends_.begin() && std::prev(next)->second >= extent.begin) --next;
  for (; next != ends_.end() && next->first <= extent.end; next = ends_.erase(next))
    extent = {std::min(extent.begin, next->first), std::max(extent.end, next->second)};
  ends_.emplace(extent.begin, extent.end);
}

bool Extents::holds(Extent extent) const {
  const auto next = ends_.upper_bound(extent.begin);
  return next != ends_.begin() && std::prev(next)->second >= extent.end;
}

std::vector<Extent> Extents::list() const {
  std::vector<Extent> extents;
  extents.reserve(ends_.size());
  for (const auto& [begin, end] : ends_) extents.push_back({begin, end});
  return extents;
}

std::uint64_t Extents::bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [begin, end] : ends_) bytes += end - begin;
  return bytes;
}

Extents Extents::without(const Extents& other) const {
  Extents rest;
  auto cut = other.ends_.begin();
  for (auto [begin, end] : list()) {
    for (; cut != other.ends_.end() && cut->first < end; ++cut) {
      rest.add({begin, cut->first});
      begin = std::max(begin, cut->second);
      if (cut->second > end) break;  // it may reach into the next one
    }
    rest.add({begin, end});
  }
  return rest;
}

}  // namespace larder::mirror
