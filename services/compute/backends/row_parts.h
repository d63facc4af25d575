// Row ops on some channels of a row, such as one head's, so that the task that has just produced
// those channels can go on with them. The results are the bits of the op on whole rows.
#pragma once

#include "kernels/ops/frame.h"
#include "services/compute/runtime/buffer.h"

namespace larder::compute {

// Each of an op's values is cut into `whole` equal parts, of which this is `count` from `first`.
struct RowPart {
  ops::Value of(const ops::Value& value) const {
    const std::uint32_t each = value.width / whole;
    return value.slice(first * each, count * each);
  }

  std::uint32_t first, count, whole;
};

// Whether the value is a whole buffer, which can be cut so.
bool divides(const ops::Value& value, const ops::Frame& frame, std::uint32_t whole);
// Whether each part of the op's results depends only on the same part of its operands.
bool divides(const ops::Op& op, const ops::Frame& frame, std::uint32_t whole);

// The values that are cut, which may be one value twice. Empty for an op that never divides.
std::pair<ops::Value, ops::Value> divided_values(const ops::Op& op);

void run_part(const ops::Op& op, const ops::Frame& frame, std::size_t row, const RowPart& part);

}  // namespace larder::compute
