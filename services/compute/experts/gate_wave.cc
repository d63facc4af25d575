#include "services/compute/experts/gate_wave.h"

namespace larder::compute {

GateWave::GateWave(Cpu& cpu, std::size_t most_experts) : cpu_(cpu) {
  gates_.reserve(most_experts);
  ups_.reserve(most_experts);
  biases_.reserve(most_experts);
}

void GateWave::begin(const program::ExpertSpace& space, std::size_t width, kernels::Gating gating) {
  assert(width <= space.widest);
  space_ = &space;
  activated_ = {space.gates.data(), 0, width};
  gating_ = gating;
  gates_.clear();
  ups_.clear();
  biases_.clear();
}

void GateWave::add(Activations& inputs, std::span<const std::uint32_t> rows, const Half& gate,
                   const Half& up) {
  const std::size_t count = rows.empty() ? inputs.rows().count : rows.size();
  assert(activated_.count + count <= space_->wave_rows);
  const auto product = [&](const kernels::Matrix& weights, std::span<float> output,
                           std::size_t half) {
    const std::byte* const* all = inputs.for_weights(weights.type);
    const std::byte** gathered = &space_->gathered[half * space_->wave_rows + activated_.count];
    for (std::size_t i = 0; i < rows.size(); ++i) gathered[i] = all[rows[i]];
    assert((activated_.count + count) * weights.rows <= output.size());
    return kernels::Product{weights, rows.empty() ? all : gathered, count,
                            &output[activated_.count * weights.rows], weights.rows};
  };
  gates_.push_back(
      product(gate.weights, gate.weights.rows > activated_.width ? space_->ups : space_->gates, 0));
  if (up.weights.rows > 0) ups_.push_back(product(up.weights, space_->ups, 1));
  biases_.emplace_back(gate.bias, up.bias);
  activated_.count += count;
}

Activations GateWave::run() {
  const bool interleaved = gates_.front().weights.rows > activated_.width;
  cpu_.each_tile(gates_,
                 [&](const Tile& tile) { interleaved ? run_interleaved(tile) : run_apart(tile); });
  return {cpu_, space_->activated, activated_};
}

void GateWave::multiply(const kernels::Product& part, const float* bias,
                        std::size_t first_row) const {
  cpu_.kernels.multiply(part);
  for (std::size_t token = 0; bias != nullptr && token < part.tokens; ++token) {
    cpu_.kernels.add_scaled(part.output + token * part.output_stride, bias + first_row, 1,
                            part.weights.rows);
  }
}

void GateWave::run_apart(const Tile& tile) const {
  const auto [gate_bias, up_bias] = biases_[tile.product];
  const kernels::Product gate = tile.cut(gates_[tile.product]);
  const kernels::Product up = ups_.empty() ? kernels::Product{} : tile.cut(ups_[tile.product]);
  multiply(gate, gate_bias, tile.first_row);
  if (!ups_.empty()) multiply(up, up_bias, tile.first_row);
  for (std::size_t at = 0; at < tile.tokens * activated_.width; at += activated_.width)
    cpu_.kernels.activate(gating_, gate.output + at, ups_.empty() ? nullptr : up.output + at,
                          tile.rows);
}

void GateWave::run_interleaved(const Tile& tile) const {
  const kernels::Product both = tile.cut(gates_[tile.product]);
  multiply(both, biases_[tile.product].first, tile.first_row);
  for (std::size_t token = 0; token < tile.tokens; ++token) {
    float* up = both.output + token * both.output_stride;
    float* gate = activated_.data + (up - space_->ups.data()) / 2;
    for (std::size_t i = 0; i < tile.rows / 2; ++i) {
      gate[i] = up[2 * i];
      up[i] = up[2 * i + 1];
    }
    cpu_.kernels.activate(gating_, gate, up, tile.rows / 2);
  }
}

}  // namespace larder::compute
