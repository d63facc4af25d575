// A model of any geometry over a file of known bytes, in a private instance. Both are removed with
// it. It is for testing the store and the loader: its weights are not numbers to compute with.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/matrix.h"
#include "shared/base/instance.h"
#include "shared/families/model.h"
#include "shared/store/budget.h"

namespace larder::test {

struct LayerShape {
  std::uint32_t experts = 1;
  std::uint32_t top_k = 1;
  std::uint32_t width = 4;  // sets the size class
  kernels::WeightType type = kernels::WeightType::kF32;
};

struct ScratchModel {
  explicit ScratchModel(const std::vector<LayerShape>& layers);
  ScratchModel(const ScratchModel&) = delete;
  ScratchModel& operator=(const ScratchModel&) = delete;
  ~ScratchModel();

  // Whether `matrix` has the file's bytes for `stored`, in either layout.
  static bool holds(const kernels::Matrix& matrix, const families::StoredMatrix& stored);

  void write_file() const;

  base::Instance instance;
  families::Model model;
};

}  // namespace larder::test
