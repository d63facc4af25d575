// Gated DeltaNet, and with a decay for each key channel, Kimi Delta Attention (KDA).
#include <cmath>

#include "shared/program/blocks/blocks.h"

namespace larder::program {

Value emit_block(Builder& b, const families::DeltaNet& d, Value x) {
  constexpr float kLengthEpsilon = 1e-6F;
  std::vector<std::optional<ops::Linear>> matrices{d.gate_down.value_or(d.gate),
                                                   d.decay_down.value_or(d.decay), d.beta};
  for (const families::DeltaNet::Input& input : d.inputs) matrices.emplace_back(input.projection);
  const std::vector<Value> projected = b.linear_list(x, matrices);
  const Value gates = d.gate_down ? b.linear(projected[0], d.gate) : projected[0];
  const Value decays = d.decay_down ? b.linear(projected[1], d.decay) : projected[1];

  const Value qkv = b.buffer(d.channels());
  for (std::uint32_t i = 0; i < d.inputs.size(); ++i)
    b.emit(ops::Convolve{d.inputs[i].convolution, projected[3 + i], qkv.part(i, d.inputs.size())});
  b.activate(qkv, kernels::Gating::kSilu);
  // An RMS norm and a factor give each key a length of one, and each query 1 / sqrt(width).
  const Value qk = qkv.slice(0, 2 * d.key_channels());
  b.normalise(qk, ops::Norm{.epsilon = kLengthEpsilon / d.key_width, .run = d.key_width});
  const Value q = b.scale(qk.part(0, 2), 1.0F / d.key_width);
  const Value k = b.scale(qk.part(1, 2), 1 / std::sqrt(static_cast<float>(d.key_width)));

  b.emit(ops::Map{.kind = ops::Map::Kind::kAddBias, .values = decays, .bias = d.decay_bias});
  b.emit(ops::Decay{decays, d.decay_rate, d.value_heads, d.least_log_decay});
  const Value betas = b.activate(projected[2], kernels::Gating::kSigmoid);
  const Value mixed = b.buffer(d.value_channels());
  b.emit(ops::DeltaRule{q, k, qkv.slice(qk.width, mixed.width), decays, betas, mixed, d.key_heads,
                        d.tiled, d.matrices});
  return b.linear(b.activate(gates, d.gating, b.normalise(mixed, d.norm)), d.output);
}

}  // namespace larder::program
