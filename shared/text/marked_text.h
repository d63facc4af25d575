// Text that remembers which of its bytes came from a request. No control token is recognised in a
// stretch that overlaps those.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace larder::text {

struct ByteSpan {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool operator==(const ByteSpan&) const = default;
};

struct MarkedText {
  std::string text;
  std::vector<ByteSpan> from_request;  // ascending, disjoint and not empty
};

}  // namespace larder::text
