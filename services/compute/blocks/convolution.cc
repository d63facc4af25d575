#include "services/compute/blocks/convolution.h"

#include <algorithm>

namespace larder::compute {

const float* History::before(std::size_t row, std::size_t back) const {
  const StepRow& token = rows[row];
  if (back <= token.earlier_rows) return inputs[row - back];
  if (back > token.position) return nullptr;
  return reinterpret_cast<const float*>(token.state_before + slot.offset) + slot.floats -
         (back - token.earlier_rows) * inputs.width;
}

void History::save(std::size_t row) const {
  if (rows[row].state_after == nullptr) return;
  float* end = reinterpret_cast<float*>(rows[row].state_after + slot.offset) + slot.floats;
  for (std::size_t back = 0; back < slot.floats / inputs.width; ++back) {
    if (const float* input = before(row, back))
      std::copy_n(input, inputs.width, end - (back + 1) * inputs.width);
  }
}

void convolve(const Workspace& workspace, const families::Convolution& convolution,
              const Step& step, const Rows& inputs, std::size_t row, float* output) {
  const History history{step.rows, inputs, workspace.slots[convolution.tail]};
  const float* weights = workspace.vector(convolution.weights);
  std::fill_n(output, inputs.width, 0.0F);
  for (std::size_t tap = 0; tap < convolution.taps; ++tap) {
    if (const float* input =
            history.before(row, (convolution.taps - 1 - tap) * convolution.dilation))
      workspace.cpu.kernels.add_products(output, input, weights + tap * inputs.width, inputs.width);
  }
  history.save(row);
}

void convolve_and_add(const Workspace& workspace, const families::Convolution& convolution,
                      const Step& step, const Rows& inputs, std::size_t row, float* output) {
  convolve(workspace, convolution, step, inputs, row, output);
  workspace.cpu.kernels.add_scaled(output, inputs[row], 1, inputs.width);
}

}  // namespace larder::compute
