// The residual stream, or with hyper-connections several, and how a branch reads and writes them.
#include <utility>

#include "shared/program/blocks/blocks.h"

namespace larder::program {

Residual::Residual(Builder& builder, Value x)
    : b_(builder), count_(builder.model.stream_weights.size()), streams_(x) {
  if (count_ == 1) return;
  streams_ = b_.buffer(count_ * x.width);
  for (std::uint32_t i = 0; i < count_; ++i) b_.emit(ops::Copy{x, streams_.part(i, count_)});
}

Value Residual::mean() { return b_.weighted_sum(streams_, b_.constant({1.0F / count_}, count_)); }

Value Residual::read_weights() {
  return carried_weights_.empty() ? b_.constant(b_.model.stream_weights) : carried_weights_;
}

Value Residual::read(const families::PlainResidual& /*how*/, const families::Connection& c) {
  if (count_ == 1) return b_.norm(streams_, c.norm);
  return b_.normalise(b_.weighted_sum(streams_, read_weights()), c.norm);
}

Value Residual::read(const families::HyperConnection& how, const families::Connection& c) {
  const Value normed = b_.norm(streams_, ops::Norm{.epsilon = c.norm.value().epsilon});
  const Value logits = b_.linear(normed, how.weights);
  b_.emit(ops::HyperWeights{logits, count_, how.biases, how.scales, how.epsilon, how.rounds,
                            how.most_write});
  if (logits.width > count_) write_weights_ = logits.slice(count_, count_);
  if (logits.width > 2 * count_) mixing_matrix_ = logits.slice(2 * count_, count_ * count_);
  const Value own = logits.slice(0, count_), weights = how.reads_late ? read_weights() : own;
  if (how.reads_late) carried_weights_ = own;
  return b_.normalise(b_.weighted_sum(streams_, weights), c.norm);
}

Value Residual::read(const families::GatedHyperConnection& how, const families::Connection& c) {
  using enum kernels::Gating::Kind;
  const Value normed = b_.norm(streams_, c.norm);
  const auto [narrow, writes] = b_.linears(normed, how.down, how.write_gates);
  if (how.write_gates)
    write_weights_ = b_.scale(b_.activate(b_.divide(writes, count_), kSigmoid), 2);
  const Value gates = b_.linear(b_.activate(b_.divide(narrow, count_), kSilu), how.up);
  b_.activate(gates, kSigmoid, normed);
  return b_.weighted_sum(gates, b_.constant({1.0F / count_}, count_));
}

Value Residual::attend_to_depth(const families::AttentionResidual& how, ops::WeightId query,
                                Value sums) {
  const Value weights = b_.buffer(sums.width / b_.model.hidden);
  b_.emit(
      ops::DepthWeights{how.key_norm, query, sums, b_.buffer(b_.model.hidden), weights, how.scale});
  return b_.weighted_sum(how.mixes_keys ? b_.norm(sums, how.key_norm) : sums, weights);
}

Value Residual::blend(const families::AttentionResidual& how, const families::MessageGate& gate,
                      Value x) {
  constexpr kernels::Gating kTanh(kernels::Gating::kSoftCap, 1);
  const Value sums = streams_.slice((count_ - how.messages) * x.width, how.messages * x.width);
  const Value message = attend_to_depth(how, gate.query, sums), both = b_.buffer(2 * x.width);
  b_.emit(ops::Normalise{gate.norm, x, both.part(0, 2)});
  b_.emit(ops::Normalise{gate.norm, message, both.part(1, 2)});
  const auto [forgotten, y] = b_.linears(b_.linear(both, gate.down), gate.forget, gate.gain);
  b_.add(b_.activate(y, kTanh, message), x);
  return b_.add(y, b_.activate(forgotten, kTanh, x), -1);
}

// The pass before kept the loop's input as its first earlier sum.
void Residual::start_pass(const families::AttentionResidual& how) {
  const std::uint32_t input = how.earlier + 1, messages = count_ - how.messages;
  for (std::uint32_t i = 0; i < how.messages; ++i)
    b_.emit(ops::Copy{streams_.part(i == 0 ? 0 : input + i, count_),
                      streams_.part(messages + i, count_)});
  b_.emit(ops::Copy{streams_.part(input, count_), first_stream()});
}

Value Residual::read(const families::AttentionResidual& how, const families::Connection& c) {
  if (how.starts_pass) start_pass(how);
  const std::uint32_t hidden = b_.model.hidden, count = how.inputs.size();
  const Value sums = streams_.slice(0, (how.earlier + 1) * hidden), x = b_.buffer(count * hidden);
  Value mixed = first_stream();
  for (std::uint32_t i = 0; i < count; ++i) {
    const families::AttentionResidual::Input& input = how.inputs[i];
    if (input.query && (i == 0 || input.query != how.inputs[i - 1].query))
      mixed = attend_to_depth(how, *input.query, sums);
    b_.emit(ops::Normalise{input.norm ? *input.norm : c.norm.value(),
                           input.message ? blend(how, *input.message, mixed) : mixed,
                           x.part(i, count)});
  }
  if (how.starts_sum) {
    b_.emit(ops::Copy{first_stream(), streams_.part(how.earlier + 1, count_)});
    b_.emit(ops::Constant{{0}, first_stream()});
  }
  return x;
}

Value Residual::read(const families::Connection& connection) {
  write_weights_ = mixing_matrix_ = {};
  return std::visit([&](const auto& how) { return read(how, connection); }, connection.streams);
}

void Residual::add_branch(const families::Branch& branch) {
  const families::Connection& connection = branch.connection;
  const Value x = read(connection);
  Value y = std::visit([&](const auto& block) { return emit_block(b_, block, x); }, branch.block);
  y = b_.normalise(b_.convolve(y, connection.convolution), connection.post_norm);
  b_.multiply(y, connection.added);
  b_.multiply(first_stream(), connection.kept);
  if (!mixing_matrix_.empty()) b_.emit(ops::MixStreams{streams_, mixing_matrix_, count_});
  b_.emit(write_weights_.empty() ? ops::Add{first_stream(), y, {}, b_.model.residual_scale}
                                 : ops::Add{streams_, y, write_weights_});
  b_.multiply(first_stream(), connection.sum_scale);
  b_.normalise(first_stream(), connection.sum_norm);
}

}  // namespace larder::program
