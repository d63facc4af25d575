#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/reference/decode.h"
#include "kernels/reference/math.h"
#include "kernels/reference/ops.h"

namespace larder::kernels::reference {

void normalise(const ops::Frame& frame, const ops::Norm& norm, std::span<const float> values,
               float* output) {
  const Matrix* weights = norm.weight ? &frame.weights[*norm.weight] : nullptr;
  const std::size_t period = weights != nullptr ? weights->rows * weights->columns : values.size();
  const std::size_t run = norm.run > 0 ? norm.run : period;
  assert(values.size() % run == 0 && period % run == 0);
  assert(norm.weight ? norm.weighs_input || norm.most_length == 0 : !norm.weighs_input);
  const float *gains = frame.numbers(norm.weight), *biases = frame.numbers(norm.bias);
  for (std::size_t at = 0; at < values.size(); at += run) {
    const float* input = &values[at];
    if (biases != nullptr) {
      const float mean = std::accumulate(input, input + run, 0.0F) / run;
      for (std::size_t i = 0; i < run; ++i) output[at + i] = input[i] - mean;
      input = output + at;
    }
    const float* own_gains = gains != nullptr ? gains + at % period : nullptr;
    if (norm.weighs_input) {
      frame.kernels.multiply_each(input, std::exchange(own_gains, nullptr), run, output + at);
      input = output + at;
    }
    if (norm.most_length > 0) {
      const float length = std::sqrt(frame.kernels.dot(input, input, run));
      const float factor = std::min(norm.most_length / (length + norm.epsilon), 1.0F);
      for (std::size_t i = 0; i < run; ++i) output[at + i] = input[i] * factor;
    } else {
      frame.kernels.rms_norm(input, own_gains, run, norm.epsilon, output + at);
    }
    if (biases != nullptr) frame.kernels.add_scaled(output + at, biases + at % period, 1, run);
  }
}

float position_factor(const ops::Map& op, std::size_t position) {
  if (op.kind == ops::Map::Kind::kLogPosition) return static_cast<float>(math::log(position + 1.0));
  if (position < op.floor) return 1;
  return static_cast<float>(1 + op.number * math::log((position + 1.0) / op.floor));
}

void define(const ops::Embed& op, const ops::Frame& frame, std::size_t row) {
  const ops::StepRow& own = frame.rows[row];
  const std::span output = frame.row(op.output, row);
  if (op.takes_spans && own.embedding != nullptr) {
    std::copy_n(own.embedding, output.size(), output.begin());
    return;
  }
  const Matrix& table = frame.weights[op.table];
  std::size_t index = op.by == ops::Embed::By::kPosition ? own.position : own.token;
  if (op.by == ops::Embed::By::kSegment) index = table.rows > 1 ? own.segment : 0;
  assert(index < table.rows);
  decode_row(table, index, output);
  if (op.scale != 1) define(ops::Map{ops::Map::Kind::kScale, op.output, op.scale}, frame, row);
  if (op.norm) define(ops::Normalise{*op.norm, op.output, op.output}, frame, row);
}

void define(const ops::TokenIds& op, const ops::Frame& frame, std::size_t row) {
  *frame.view<std::uint64_t>(op.output)[row] = frame.rows[row].token;
}

void define(const ops::Constant& op, const ops::Frame& frame, std::size_t row) {
  const std::span output = frame.row(op.output, row);
  if (op.numbers.size() == 1) return std::fill(output.begin(), output.end(), op.numbers.front());
  for (std::size_t i = 0; i < output.size(); ++i) output[i] = op.numbers[i % op.numbers.size()];
}

void define(const ops::Copy& op, const ops::Frame& frame, std::size_t row) {
  const std::span input = frame.row(op.input, row), output = frame.row(op.output, row);
  const std::size_t input_each = input.size() / op.heads, output_each = output.size() / op.heads;
  assert(op.from + op.width <= input_each && op.to + op.width <= output_each);
  for (std::size_t head = 0; head < op.heads; ++head)
    std::copy_n(&input[head * input_each + op.from], op.width, &output[head * output_each + op.to]);
}

void define(const ops::Map& op, const ops::Frame& frame, std::size_t row) {
  const std::span values = frame.row(op.values, row);
  const auto map = [values](auto function) {
    std::ranges::transform(values, values.begin(), function);
  };
  float number = op.number;
  switch (op.kind) {
    using enum ops::Map::Kind;
    case kLogPosition:
    case kLengthScale: number = position_factor(op, frame.rows[row].position); [[fallthrough]];
    case kScale: return map([number](float x) { return x * number; });
    case kDivide: return map([number](float x) { return x / number; });
    case kClamp: return map([number](float x) { return std::clamp(x, -number, number); });
    case kClip: return map([&op](float x) { return std::clamp(x, op.least, op.number); });
    case kRound: return round_values(op.rounding, values);
    case kAddBias:
      return frame.kernels.add_scaled(values.data(), frame.numbers(op.bias), 1, values.size());
  }
}

void define(const ops::Multiply& op, const ops::Frame& frame, std::size_t row) {
  const std::span values = frame.row(op.values, row);
  const float* factors = op.weights ? frame.numbers(op.weights) : frame.view(op.factors)[row];
  const std::size_t parts = op.weights ? frame.weights[*op.weights].columns : op.factors.width;
  assert(values.size() % parts == 0);
  const std::size_t each = values.size() / parts;
  if (each == 1) return frame.kernels.multiply_each(values.data(), factors, parts, values.data());
  for (std::size_t part = 0; part < parts; ++part) {
    const float factor = factors[part];
    for (float& x : values.subspan(part * each, each)) x *= factor;
  }
}

void define(const ops::Normalise& op, const ops::Frame& frame, std::size_t row) {
  assert(op.input.width == op.output.width);
  normalise(frame, op.norm, frame.row(op.input, row), frame.view(op.output)[row]);
}

void define(const ops::Activate& op, const ops::Frame& frame, std::size_t row) {
  assert(op.up.empty() || op.up.width == op.gate.width);
  frame.kernels.activate(op.gating, frame.view(op.gate)[row], frame.view(op.up)[row],
                         op.gate.width);
}

void define(const ops::Add& op, const ops::Frame& frame, std::size_t row) {
  const std::span values = frame.row(op.values, row), weights = frame.row(op.weights, row);
  assert(op.total.width == std::max<std::size_t>(weights.size(), 1) * values.size());
  float* total = frame.view(op.total)[row];
  for (std::size_t i = 0; i * values.size() < op.total.width; ++i) {
    frame.kernels.add_scaled(total + i * values.size(), values.data(),
                             weights.empty() ? op.scale : weights[i], values.size());
  }
}

void define(const ops::WeightedSum& op, const ops::Frame& frame, std::size_t row) {
  const std::span output = frame.row(op.output, row);
  assert(op.parts.width == op.weights.width * output.size());
  std::ranges::fill(output, 0.0F);
  const float* part = frame.view(op.parts)[row];
  for (const float weight : frame.row(op.weights, row)) {
    frame.kernels.add_scaled(output.data(), part, weight, output.size());
    part += output.size();
  }
}

void define(const ops::CheckFinite& op, const ops::Frame& frame, std::size_t row) {
  if (op.only_for_logits && !frame.rows[row].wants_logits) return;
  if (!std::isnan(frame.kernels.largest(frame.view(op.values)[row], op.values.width))) return;
  const std::size_t own = frame.first_row + row;
  for (std::size_t first = *frame.first_overflow;
       own < first && !frame.first_overflow->compare_exchange_weak(first, own);) {
  }
}

}  // namespace larder::kernels::reference
