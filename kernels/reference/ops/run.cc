#include "kernels/reference/decode.h"
#include "kernels/reference/ops.h"

namespace larder::kernels::reference {

void run_row(const ops::Op& op, const ops::Frame& frame, std::size_t row) {
  std::visit(
      [&](const auto& own) {
        if constexpr (requires { define(own, frame, row); }) {
          define(own, frame, row);
        } else {
          assert(!"the op needs a whole step");
        }
      },
      op);
}

void run(const ops::Op& op, const ops::Frame& frame) {
  if (const ops::Scope scope = ops::signature(op).scope; scope != ops::Scope::kStep) {
    for (std::size_t row = 0; row < frame.rows.size(); ++row) run_row(op, frame, row);
    return;
  }
  std::visit(
      [&](const auto& own) {
        if constexpr (requires { define_step(own, frame); }) define_step(own, frame);
      },
      op);
}

void run(const ops::LookUp& op, const ops::Frame& frame, const Matrix& table) {
  for (std::size_t row = 0; row < frame.rows.size() && !op.output.empty(); ++row) {
    for (std::uint32_t i = 0; i < op.rows.width; ++i) {
      const std::uint64_t wanted = frame.row<std::uint64_t>(op.rows, row)[i];
      const std::span output = frame.row(op.output.part(i, op.rows.width), row);
      if (wanted == ops::kNoRow) {
        std::ranges::fill(output, 0.0F);
      } else {
        decode_row(table, wanted, output);
      }
    }
  }
}

}  // namespace larder::kernels::reference
