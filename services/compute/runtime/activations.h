// Rows on their way into matrix products. Each form is prepared once, when a matrix first asks for
// it, however many matrices and experts then use it. Preparing is a job of the thread pool, so a
// task must not ask for a form.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "services/compute/runtime/buffer.h"
#include "services/compute/runtime/cpu.h"
#include "shared/store/scratch_plan.h"

namespace larder::compute {

class Activations {
 public:
  Activations(Cpu& cpu, const store::ActivationBytes& bytes, std::size_t most_rows);

  // `rows` must stay as they are until the next call.
  void set(const Rows& rows);

  const Rows& rows() const { return rows_; }
  std::size_t count() const { return rows_.count; }

  // A pointer for each row.
  const std::byte* const* for_weights(kernels::WeightType type);

 private:
  struct Form {
    Buffer<std::byte> bytes;
    std::vector<const std::byte*> rows;  // empty until prepared
  };

  Cpu& cpu_;
  Rows rows_;
  std::array<Form, kernels::kActivationTypeCount> forms_;
};

}  // namespace larder::compute
