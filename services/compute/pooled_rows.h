// Makes one result of the rows of an input, for a model that does not generate. They are taken in
// the order of their positions, so the bits do not depend on how the input was divided into steps.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "shared/families/purpose.h"

namespace larder::compute {

class PooledRows {
 public:
  // The positions before `first` do not count.
  PooledRows(families::Pooling pooling, std::size_t first, std::size_t tokens);

  // The first position that it still needs.
  std::size_t next() const { return next_; }
  bool wants(std::size_t position) const { return position >= next_ && position < end_; }
  void take(std::size_t position, std::span<const float> row);
  // Once it has all of them.
  std::vector<float> finish();

 private:
  families::Pooling pooling_;
  std::size_t first_, next_, end_;
  std::vector<float> result_;
};

}  // namespace larder::compute
