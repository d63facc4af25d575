// Rows on their way into matmuls. Each form is prepared once, when a matrix first asks for it,
// however many matrices and experts then use it. Preparing is a job of the thread pool, so a task
// must not ask for a form. The tasks that write the rows may instead prepare them as they go.
#pragma once

#include "kernels/activations.h"
#include "services/compute/runtime/buffer.h"
#include "services/compute/runtime/cpu.h"
#include "shared/program/workspaces.h"

namespace larder::compute {

// In every form, a block of so many columns depends on no other.
inline constexpr std::size_t kPreparedBlock = 256;

// Columns [first, end) of a row: whole blocks, or up to the row's end.
inline void prepare_columns(const kernels::Kernels& kernels, kernels::ActivationType form,
                            const float* row, std::size_t first, std::size_t end,
                            std::byte* prepared_row) {
  assert(first % kPreparedBlock == 0);
  switch (form) {
    using enum kernels::ActivationType;
    case kF32:
    case kF32Paired: prepared_row += first * sizeof(float); break;
    case kInt8Per32: prepared_row += first / 32 * sizeof(kernels::Int8Block<32>); break;
    case kInt8Per256: prepared_row += first / 256 * sizeof(kernels::Int8Block<256>); break;
  }
  kernels.prepare(form, row + first, end - first, prepared_row);
}

class Activations {
 public:
  // Once a form is prepared, `rows` must stay as they are while this is in use.
  Activations(Cpu& cpu, const program::PreparedSpace& space, const Rows& rows)
      : cpu_(cpu), space_(space), rows_(rows) {}

  const Rows& rows() const { return rows_; }

  // A pointer for each row.
  const std::byte* const* for_weights(kernels::WeightType type) {
    const kernels::ActivationType wanted = kernels::info(type).activations;
    const auto form = static_cast<std::size_t>(wanted);
    const ops::View<std::byte> bytes = space_.bytes[form];
    if (!prepared_[form]) {
      assert(rows_.count <= bytes.count &&
             kernels::activation_bytes(wanted, rows_.width) <= bytes.width);
      cpu_.each_row(rows_.count, rows_.width, [&](std::size_t row) {
        space_.starts[form][row] = bytes[row];
        cpu_.kernels.prepare(wanted, rows_[row], rows_.width, bytes[row]);
      });
    }
    prepared_.set(form);
    return space_.starts[form].data();
  }

  // Before the rows are written: all their columns will be given to prepare().
  void expect(ops::Forms forms) { prepared_ = forms; }

  // For tasks, with columns as prepare_columns() takes them.
  void prepare(std::size_t row, std::size_t first, std::size_t end) const {
    for (std::size_t form = 0; form < prepared_.size(); ++form) {
      if (!prepared_[form]) continue;
      std::byte* bytes = space_.bytes[form].row(row).data();
      if (first == 0) space_.starts[form][row] = bytes;
      prepare_columns(cpu_.kernels, static_cast<kernels::ActivationType>(form), rows_[row], first,
                      end, bytes);
    }
  }

 private:
  Cpu& cpu_;
  program::PreparedSpace space_;
  Rows rows_;
  ops::Forms prepared_;
};

}  // namespace larder::compute
