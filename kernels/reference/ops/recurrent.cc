#include <algorithm>

#include "kernels/reference/math.h"
#include "kernels/reference/ops.h"

namespace larder::kernels::reference {
namespace {

// A token's predecessors lie in the step's earlier rows, or before those in a slot of its state,
// oldest first. in_step(row) gives `width` floats.
template <typename InStep>
struct History {
  // Null before the start of the sequence.
  const float* before(std::size_t back) const {
    const ops::StepRow& token = frame.rows[row];
    if (back <= token.earlier_rows) return in_step(row - back);
    if (back > token.position) return nullptr;
    assert((back - token.earlier_rows) * width <= slot.floats);
    return reinterpret_cast<const float*>(token.state_before + slot.offset) + slot.floats -
           (back - token.earlier_rows) * width;
  }

  // Fills in the state that follows the row, if it has one.
  void save() const {
    if (frame.rows[row].state_after == nullptr) return;
    float* end = reinterpret_cast<float*>(frame.rows[row].state_after + slot.offset) + slot.floats;
    for (std::size_t back = 0; back < slot.floats / width; ++back) {
      if (const float* input = before(back)) std::copy_n(input, width, end - (back + 1) * width);
    }
  }

  const ops::Frame& frame;
  std::size_t row;
  const ops::SlotPlace& slot;
  std::size_t width;
  InStep in_step;
};

}  // namespace

void define(const ops::Convolve& op, const ops::Frame& frame, std::size_t row) {
  const ops::Convolution& c = op.convolution;
  assert(op.input.width == c.channels && op.output.width == c.channels);
  const auto in_step = [input = frame.view(op.input)](std::size_t at) { return input[at]; };
  const History<decltype(in_step)> history{frame, row, frame.slots[c.tail], c.channels, in_step};
  float* output = frame.view(op.output)[row];
  std::fill_n(output, c.channels, 0.0F);
  const std::size_t heads = op.row_taps.width / c.taps;
  for (std::size_t tap = 0; tap < c.taps; ++tap) {
    const std::size_t age = c.taps - 1 - tap;
    const float* input = history.before(age * c.dilation);
    if (input == nullptr) continue;
    frame.kernels.add_products(output, input, frame.numbers(c.weights) + tap * c.channels,
                               c.channels);
    for (std::size_t head = 0; head < heads; ++head) {
      const std::size_t each = c.channels / heads;
      frame.kernels.add_scaled(output + head * each, input + head * each,
                               frame.view(op.row_taps)[row][head * c.taps + age], each);
    }
  }
  history.save();
}

// The state has the tokens as floats, which hold any token's number exactly.
void define(const ops::HashNgrams& op, const ops::Frame& frame, std::size_t row) {
  constexpr float kInSpan = -1;
  float folded = 0;
  const auto in_step = [&](std::size_t at) {
    const std::uint32_t token = frame.rows[at].token;
    folded = static_cast<float>(op.folded_tokens.empty() ? token : op.folded_tokens[token]);
    if (op.skips_spans && frame.rows[at].embedding != nullptr) folded = kInSpan;
    return &folded;
  };
  const History<decltype(in_step)> history{frame, row, frame.slots[op.history], 1, in_step};
  const std::size_t heads_each = op.heads.size() / (op.multipliers.size() - 1);
  assert(op.output.width == op.heads.size());
  std::uint64_t* output = frame.view<std::uint64_t>(op.output)[row];
  if (*history.before(0) == kInSpan) {
    std::fill_n(output, op.heads.size(), ops::kNoRow);
    return history.save();
  }
  std::uint64_t hash = static_cast<std::uint64_t>(*history.before(0)) * op.multipliers[0];
  bool ended = false;
  for (std::size_t back = 1; back < op.multipliers.size(); ++back) {
    const float* earlier = ended ? nullptr : history.before(back);
    ended = earlier == nullptr || *earlier == kInSpan;
    const std::uint64_t token = ended ? op.filler : static_cast<std::uint64_t>(*earlier);
    ended |= op.ends_at_filler && token == op.filler;
    hash ^= token * op.multipliers[back];
    for (const ops::TableRange& head : op.heads.subspan((back - 1) * heads_each, heads_each))
      *output++ = head.first_row + hash % head.rows;
  }
  history.save();
}

void define(const ops::Decay& op, const ops::Frame& frame, std::size_t row) {
  const std::span values = frame.row(op.values, row);
  const float* rates = frame.numbers(op.rates);
  const std::size_t each = values.size() / op.heads;
  for (std::size_t head = 0; head < op.heads; ++head) {
    for (float& x : values.subspan(head * each, each))
      x = op.least ? -rates[head] * x : static_cast<float>(rates[head] * math::softplus(x));
  }
  if (op.least) {
    frame.kernels.activate(Gating::kSigmoid, values.data(), nullptr, values.size());
    for (float& x : values) x *= *op.least;
  }
  frame.kernels.exp_and_sum(values.data(), 0, values.size(), values.data());
}

void define(const ops::Softplus& op, const ops::Frame& frame, std::size_t row) {
  for (float& x : frame.row(op.values, row)) x = static_cast<float>(math::softplus(x));
}

// The rows go in runs, each up to one that leaves a state.
void delta_head(const ops::DeltaRule& op, const ops::Frame& frame, std::size_t head) {
  const ops::Rows queries = frame.view(op.queries), keys = frame.view(op.keys);
  const ops::Rows values = frame.view(op.values), output = frame.view(op.output);
  const ops::Rows decays = frame.view(op.decays), betas = frame.view(op.betas);
  const std::size_t heads = betas.width, key_width = keys.width / op.key_heads;
  const std::size_t value_width = values.width / heads;
  const std::size_t key_head = op.tiled ? head % op.key_heads : head / (heads / op.key_heads);
  const bool by_channel = decays.width > heads;
  assert(queries.stride == keys.stride && keys.stride == values.stride);
  assert(by_channel ? decays.width == heads * key_width : decays.stride == betas.stride);
  assert(frame.slots[op.state].floats == key_width * values.width);
  assert(frame.rows.back().state_after != nullptr);
  const std::size_t offset =
      frame.slots[op.state].offset + sizeof(float) * head * value_width * key_width;
  for (std::size_t first = 0, last = 0; last < frame.rows.size(); ++last) {
    if (frame.rows[last].state_after == nullptr) continue;
    const std::byte* before = frame.rows[first].earlier_rows == 0
                                  ? frame.rows[first].state_before
                                  : frame.rows[first - 1].state_after;
    frame.kernels.delta_rule(
        {.key_width = key_width,
         .value_width = value_width,
         .before = before == nullptr ? nullptr : reinterpret_cast<const float*>(before + offset),
         .after = reinterpret_cast<float*>(frame.rows[last].state_after + offset),
         .tokens = last + 1 - first,
         .queries = queries[first] + key_head * key_width,
         .keys = keys[first] + key_head * key_width,
         .values = values[first] + head * value_width,
         .input_stride = values.stride,
         .decays = decays[first] + head * decays.width / heads,
         .strengths = betas[first] + head,
         .rate_stride = betas.stride,
         .output = output[first] + head * value_width,
         .output_stride = output.stride,
         .channel_decay_stride = by_channel ? decays.stride : 0,
         .only_adds = op.only_adds});
    first = last + 1;
  }
}

void define_step(const ops::DeltaRule& op, const ops::Frame& frame) {
  for (std::size_t head = 0; head < op.betas.width; ++head) delta_head(op, frame, head);
}

}  // namespace larder::kernels::reference
