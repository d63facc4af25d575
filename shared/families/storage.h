// How a checkpoint stores a matrix: which tensors hold it, in what type, with what scales. A `name`
// is the one that the matrix has when it is not quantized.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "shared/checkpoint/checkpoint.h"
#include "shared/families/config.h"
#include "shared/families/load_plan.h"

namespace larder::families {

// Outermost first. Extents of one do not count.
using Shape = std::vector<std::uint64_t>;

using TensorEntry = decltype(checkpoint::Checkpoint::tensors)::value_type;
using TakenTensors = std::unordered_set<const TensorEntry*>;

// "FILE: tensor NAME WHY"
[[noreturn]] void refuse(const checkpoint::Checkpoint& checkpoint, const TensorEntry& entry,
                         std::string_view why);

struct Quantization;

class Storage {
 public:
  // `checkpoint` must outlive this. Throws an Error for a method that is not supported.
  Storage(const checkpoint::Checkpoint& checkpoint, const Config& config);

  // The tensor that holds the matrix's numbers, or null.
  const TensorEntry* find(const std::string& name) const;
  const TensorEntry& require(const std::string& name) const;

  bool is_split(const std::string& name) const;  // MXFP4, as blocks and scales

  // Checks every tensor that the matrix is stored in, and adds it to `taken`. The result is the
  // first matrix of a stack.
  StoredMatrix take(const std::string& name, const Shape& shape, TakenTensors& taken) const;

  // Adds them unchecked.
  void pass_over(const std::string& name, TakenTensors& taken) const;

 private:
  const checkpoint::Checkpoint& checkpoint_;
  std::shared_ptr<const Quantization> quantization_;
};

}  // namespace larder::families
