// What goes to a GPU as one piece: a matrix, or a gated network of three.
#pragma once

#include "kernels/cuda/device.h"

namespace larder::kernels::cuda {

// In host memory.
struct Network {
  Matrix gate;  // of no rows, where `down` is all there is
  Matrix up;    // of no rows, where its rows and the gate's take turns in `gate`
  Matrix down;
  const float* gate_bias = nullptr;  // one for each of the matrix's rows
  const float* up_bias = nullptr;
  Gating gating = Gating::kSilu;
};

// Whether a GPU has kernels for its types and its gating. What follows is only for such a network.
bool is_supported(const Network& network);

// Its layout on a device. That is the same for every layout that the network may have on the host.
struct Bundle {
  explicit Bundle(const Network& network);
  bool operator==(const Bundle&) const = default;

  bool is_gated() const { return gate.rows > 0; }
  std::size_t input_columns() const { return (is_gated() ? gate : down).columns; }

  Packed gate, up, down;
  Gating gating;
  std::uint64_t bytes = 0;
};

// Where a matrix waits on the device to be arranged. Zero if none has to.
std::size_t landing_bytes(const Network& network);

// In the copy queue. `place` has the bundle's bytes, and is aligned, as `landing` is.
void upload(Device& device, const Network& network, std::byte* place, std::byte* landing);

}  // namespace larder::kernels::cuda
