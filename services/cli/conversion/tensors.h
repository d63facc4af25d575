// A GGUF's tensors, from a model's load plan: each under its first GGUF spelling.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shared/families/family.h"

namespace larder::cli {

struct TypeChoice {
  std::optional<kernels::WeightType> experts;  // none: Q4_K, or MXFP4 where they are that already
  kernels::WeightType dense = kernels::WeightType::kQ8_0;
};

// For each place in the result, the place that it comes from. Empty: all, as they are.
using Order = std::vector<std::uint32_t>;

// One matrix from each source, stacked.
struct OutputTensor {
  std::size_t rows_each() const {
    return row_order.empty() ? sources.front().rows() : row_order.size();
  }
  std::size_t columns() const {
    return column_order.empty() ? sources.front().columns() : column_order.size();
  }

  std::string name;
  families::Shape shape;
  kernels::WeightType type = kernels::WeightType::kF32;
  std::vector<families::DenseWeight> sources;
  Order row_order;
  Order column_order;
  std::vector<float> values;  // of one that has no source
};

std::vector<OutputTensor> list_tensors(const families::Family& family, const families::Model& model,
                                       const TypeChoice& types);

}  // namespace larder::cli
