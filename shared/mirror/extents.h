// A set of a file's bytes.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace larder::mirror {

struct Extent {
  std::uint64_t bytes() const { return end - begin; }

  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

class Extents {
 public:
  void add(Extent extent);
  bool holds(Extent extent) const;

  // Ascending, and with a gap between any two.
  std::vector<Extent> list() const;
  std::uint64_t bytes() const;

  Extents without(const Extents& other) const;
  Extents within(const Extents& other) const { return without(without(other)); }

 private:
  std::map<std::uint64_t, std::uint64_t> ends_;  // by their beginnings
};

}  // namespace larder::mirror
