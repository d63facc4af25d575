// A first-fit allocator over one block of VRAM. Every size is a multiple of the alignment. A Gpu
// owns it, and one thread at a time uses it.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <map>

namespace larder::compute::gpu {

class Room {
 public:
  std::size_t free_bytes() const { return free_bytes_; }

  bool has(std::size_t bytes) const { return find(bytes) != ranges_.end(); }

  // Null if no free range is that long.
  std::byte* take(std::size_t bytes) {
    const auto range = find(bytes);
    if (range == ranges_.end()) return nullptr;
    const auto [start, length] = *range;
    ranges_.erase(range);
    if (length > bytes) ranges_[start + bytes] = length - bytes;
    free_bytes_ -= bytes;
    return start;
  }

  void give(std::byte* start, std::size_t bytes) {
    assert(ranges_.lower_bound(start) == ranges_.lower_bound(start + bytes));  // no double free
    free_bytes_ += bytes;
    if (const auto after = ranges_.extract(start + bytes)) bytes += after.mapped();
    const auto before = std::make_reverse_iterator(ranges_.lower_bound(start));
    assert(before == ranges_.rend() || before->first + before->second <= start);
    if (before != ranges_.rend() && before->first + before->second == start) {
      before->second += bytes;
    } else {
      ranges_[start] = bytes;
    }
  }

 private:
  using Ranges = std::map<std::byte*, std::size_t>;

  Ranges::const_iterator find(std::size_t bytes) const {
    return std::ranges::find_if(ranges_, [&](const auto& range) { return range.second >= bytes; });
  }

  Ranges ranges_;
  std::size_t free_bytes_ = 0;
};

}  // namespace larder::compute::gpu
