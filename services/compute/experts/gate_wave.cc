#include "services/compute/experts/gate_wave.h"

#include "shared/base/units.h"

namespace larder::compute {

GateWave::GateWave(Cpu& cpu, std::size_t most_experts) : cpu_(cpu) {
  gates_.reserve(most_experts);
  ups_.reserve(most_experts);
  members_.reserve(most_experts);
}

std::size_t GateWave::capacity(std::size_t width) {
  return std::min<std::size_t>(Cpu::kTallies / (base::divide_up(width, kPreparedBlock) + 1),
                               Tiling::kMostProducts);
}

// One for each block, and last the expert's own.
std::span<Tally> GateWave::tallies_of(std::size_t index) const {
  const std::size_t count = base::divide_up(activated_.width, kPreparedBlock) + 1;
  return std::span(cpu_.first.tallies).subspan(index * count, count);
}

void GateWave::begin(const program::ExpertSpace& space, std::size_t width, kernels::Gating gating) {
  assert(width <= space.widest);
  space_ = &space;
  activated_ = {space.gates.data(), 0, width};
  gating_ = gating;
  gates_.clear();
  ups_.clear();
  members_.clear();
}

void GateWave::add(Activations& inputs, std::span<const std::uint32_t> rows, const Half& gate,
                   const Half& up, kernels::WeightType down_type) {
  const std::size_t count = rows.empty() ? inputs.rows().count : rows.size();
  assert(activated_.count + count <= space_->wave_rows &&
         members_.size() < capacity(activated_.width));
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
  members_.push_back({gate.bias, up.bias, activated_.count, kernels::info(down_type).activations});
  activated_.count += count;
}

kernels::Product GateWave::down(std::size_t index, const kernels::Matrix& weights,
                                const Rows& output) const {
  const Member& member = members_[index];
  assert(kernels::info(weights.type).activations == member.form &&
         output.count == gates_[index].tokens);
  const std::span starts = space_->activated.starts[static_cast<std::size_t>(member.form)];
  return {weights, &starts[member.first_row], output.count, output.data, output.stride};
}

void GateWave::run(std::span<const kernels::Product> downs, const AfterDown& after_down) {
  assert(downs.empty() || downs.size() == members_.size());
  const bool interleaved = gates_.front().weights.rows > activated_.width;
  const auto gate_tiles = [&](std::size_t first, std::size_t end, std::size_t) {
    cpu_.first.tiling.each_tile(first, end, [&](const Tile& tile) {
      interleaved ? run_interleaved(tile) : run_apart(tile);
    });
  };
  const auto down_tiles = [&](std::size_t first, std::size_t end, std::size_t) {
    cpu_.second.tiling.each_tile(first, end, [&](const Tile& tile) {
      cpu_.threads.await(tallies_of(tile.product).back());
      cpu_.kernels.multiply(tile.cut(downs[tile.product]));
      if (after_down) after_down(tile);
    });
  };
  Phase second(cpu_.second.tiling.cut(downs), down_tiles);
  second.awaits_all = downs.size() == 1;
  cpu_.threads.run({Phase(cpu_.first.tiling.cut(gates_, ups_), gate_tiles), second});
}

// `channels` has just been activated.
void GateWave::prepare_completed(const Tile& channels) const {
  const Member& member = members_[channels.product];
  const std::size_t tokens = gates_[channels.product].tokens;
  const std::span tallies = tallies_of(channels.product);
  const auto form = static_cast<std::size_t>(member.form);
  channels.each_band(kPreparedBlock, [&](std::size_t block, std::size_t count) {
    const std::size_t first = block * kPreparedBlock;
    const std::size_t end = std::min(first + kPreparedBlock, activated_.width);
    if (!tallies[block].add(count * channels.tokens, (end - first) * tokens)) return;
    for (std::size_t row = member.first_row; row < member.first_row + tokens; ++row) {
      std::byte* bytes = space_->activated.bytes[form].row(row).data();
      if (first == 0) space_->activated.starts[form][row] = bytes;
      prepare_columns(cpu_.kernels, member.form, activated_[row], first, end, bytes);
    }
    if (tallies.back().add(1, tallies.size() - 1)) cpu_.threads.signal(tallies.back());
  });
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
  const Member& member = members_[tile.product];
  const kernels::Product gate = tile.cut(gates_[tile.product]);
  const kernels::Product up = ups_.empty() ? kernels::Product{} : tile.cut(ups_[tile.product]);
  multiply(gate, member.gate_bias, tile.first_row);
  if (!ups_.empty()) multiply(up, member.up_bias, tile.first_row);
  for (std::size_t at = 0; at < tile.tokens * activated_.width; at += activated_.width)
    cpu_.kernels.activate(gating_, gate.output + at, ups_.empty() ? nullptr : up.output + at,
                          tile.rows);
  prepare_completed(tile);
}

void GateWave::run_interleaved(const Tile& tile) const {
  const kernels::Product both = tile.cut(gates_[tile.product]);
  multiply(both, members_[tile.product].gate_bias, tile.first_row);
  for (std::size_t token = 0; token < tile.tokens; ++token) {
    float* up = both.output + token * both.output_stride;
    float* gate = activated_.data + (up - space_->ups.data()) / 2;
    for (std::size_t i = 0; i < tile.rows / 2; ++i) {
      gate[i] = up[2 * i];
      up[i] = up[2 * i + 1];
    }
    cpu_.kernels.activate(gating_, gate, up, tile.rows / 2);
  }
  prepare_completed(
      {tile.product, tile.first_row / 2, tile.rows / 2, tile.first_token, tile.tokens});
}

}  // namespace larder::compute
