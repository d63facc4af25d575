// A request's latest hidden states, from which a draft head goes on. They are not in the sequence
// segment: where a prefix is reused, the head takes zeros for one position.
#pragma once

#include <cstddef>
#include <vector>

#include "services/compute/runtime/buffer.h"

namespace larder::compute {

class Trail {
 public:
  void reserve(std::size_t floats) { floats_.reserve(floats); }

  // The first of `hidden` is that of `position`.
  void keep(std::size_t position, const Rows& hidden) {
    first_ = position;
    count_ = hidden.count;
    floats_.assign(hidden.data, hidden[hidden.count]);
  }

  // Null if it is not among those kept.
  const float* before(std::size_t position) const {
    if (position <= first_ || position > first_ + count_) return nullptr;
    return floats_.data() + (position - 1 - first_) * (floats_.size() / count_);
  }

 private:
  std::size_t first_ = 0;
  std::size_t count_ = 0;
  std::vector<float> floats_;
};

}  // namespace larder::compute
