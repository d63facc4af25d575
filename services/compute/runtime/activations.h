// Rows on their way into matmuls. Each form is prepared once, when a matrix first asks for it,
// however many matrices and experts then use it. Preparing is a job of the thread pool, so a task
// must not ask for a form.
#pragma once

#include "kernels/activations.h"
#include "services/compute/runtime/buffer.h"
#include "services/compute/runtime/cpu.h"
#include "shared/program/workspaces.h"

namespace larder::compute {

class Activations {
 public:
  // `rows` must stay as they are while this is in use.
  Activations(Cpu& cpu, const program::PreparedSpace& space, const Rows& rows)
      : cpu_(cpu), space_(space), rows_(rows) {}

  const Rows& rows() const { return rows_; }

  // A pointer for each row.
  const std::byte* const* for_weights(kernels::WeightType type) {
    const kernels::ActivationType wanted = kernels::info(type).activations;
    const auto form = static_cast<std::size_t>(wanted);
    const ops::View<std::byte> bytes = space_.bytes[form];
    assert(rows_.count <= bytes.count &&
           kernels::activation_bytes(wanted, rows_.width) <= bytes.width);
    if (!prepared_[form]) {
      cpu_.each_row(rows_.count, rows_.width, [&](std::size_t row) {
        space_.starts[form][row] = bytes[row];
        cpu_.kernels.prepare(wanted, rows_[row], rows_.width, bytes[row]);
      });
    }
    prepared_.set(form);
    return space_.starts[form].data();
  }

 private:
  Cpu& cpu_;
  program::PreparedSpace space_;
  Rows rows_;
  ops::Forms prepared_;
};

}  // namespace larder::compute
