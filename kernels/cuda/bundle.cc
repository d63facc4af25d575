#include "kernels/cuda/bundle.h"

#include <algorithm>
#include <initializer_list>

namespace larder::kernels::cuda {
namespace {

bool is_interleaved(const Network& network) {
  return network.gate.rows > 0 && network.up.rows == 0;
}

void add_bias(Packed& matrix, std::uint32_t step, std::uint64_t& end) {
  matrix.bias_at = end;
  matrix.bias_step = step;
  end += aligned(sizeof(float) * step * matrix.rows);
}

// Its rows go to each of `targets` in turn.
void upload(Device& device, const Matrix& matrix, const float* bias,
            std::initializer_list<Packed> targets, std::byte* place, std::byte* landing) {
  const Packed& first = *targets.begin();
  if (bias != nullptr)
    device.copy(Queue::kCopy, place + first.bias_at, bias, matrix.rows * sizeof(float));
  if (targets.size() == 1 && is_packed(matrix))
    return device.copy(Queue::kCopy, place + first.numbers_at, matrix.data, number_bytes(matrix));

  Arrangement arrangement{
      .from = matrix, .row_step = static_cast<std::uint32_t>(targets.size()), .bundle = place};
  arrangement.from.data = landing;
  device.copy(Queue::kCopy, landing, matrix.data, number_bytes(matrix));
  if (scale_bytes(matrix) > 0) {
    std::byte* scales = landing + aligned(number_bytes(matrix));
    arrangement.from.scales = scales;
    device.copy(Queue::kCopy, scales, matrix.scales, scale_bytes(matrix));
  }
  for (const Packed& target : targets) {
    arrangement.to = target;
    device.arrange(arrangement);
    ++arrangement.first_row;
  }
}

}  // namespace

bool is_supported(const Network& network) {
  return network.gating.kind <= Gating::kSwigluOai &&
         static_cast<std::size_t>(
             std::max({network.gate.type, network.up.type, network.down.type})) < kTypeCount;
}

Bundle::Bundle(const Network& network) : gating(network.gating) {
  down = pack(network.down, 1, bytes);
  if (network.gate.rows == 0) return;
  const std::uint32_t step = is_interleaved(network) ? 2 : 1;
  gate = pack(network.gate, step, bytes);
  up = pack(step == 2 ? network.gate : network.up, step, bytes);
  if (gate.rows * step != network.gate.rows || up.rows != gate.rows || up.columns != gate.columns ||
      down.columns != gate.rows) {
    throw Error("a gated network needs matrices whose shapes fit together");
  }
  if (network.gate_bias != nullptr) add_bias(gate, step, bytes);
  if (step == 1 && network.up_bias != nullptr) add_bias(up, 1, bytes);
  if (step == 2 && network.gate_bias != nullptr) {
    up.bias_at = gate.bias_at + sizeof(float);
    up.bias_step = step;
  }
}

std::size_t landing_bytes(const Network& network) {
  std::size_t most = 0;
  for (const Matrix* matrix : {&network.gate, &network.up, &network.down}) {
    const bool is_parted = matrix == &network.gate && is_interleaved(network);
    if (matrix->rows == 0 || (is_packed(*matrix) && !is_parted)) continue;
    most = std::max(most, aligned(number_bytes(*matrix)) + aligned(scale_bytes(*matrix)));
  }
  return most;
}

void upload(Device& device, const Network& network, std::byte* place, std::byte* landing) {
  const Bundle bundle(network);
  if (is_interleaved(network)) {
    upload(device, network.gate, network.gate_bias, {bundle.gate, bundle.up}, place, landing);
  } else if (bundle.is_gated()) {
    upload(device, network.gate, network.gate_bias, {bundle.gate}, place, landing);
    upload(device, network.up, network.up_bias, {bundle.up}, place, landing);
  }
  upload(device, network.down, nullptr, {bundle.down}, place, landing);
}

}  // namespace larder::kernels::cuda
