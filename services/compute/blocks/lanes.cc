#include "services/compute/blocks/lanes.h"

#include <algorithm>
#include <array>

#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/norm.h"

namespace larder::compute {
namespace {

using kernels::Gating;

void blend(const Lanes& lanes, std::size_t row, std::span<const float> weights, float* sum) {
  std::fill_n(sum, lanes.model.hidden, 0.0F);
  for (std::size_t i = 0; i < weights.size(); ++i)
    lanes.workspace.cpu.kernels.add_scaled(sum, lanes.lane(row, i), weights[i], lanes.model.hidden);
}

void softmax(const kernels::Kernels& kernels, std::span<float> values) {
  const float largest = kernels.largest(values.data(), values.size());
  const float sum = kernels.exp_and_sum(values.data(), largest, values.size(), values.data());
  for (float& value : values) value /= sum;
}

// Sinkhorn's: rows and columns are scaled to sum to one by turns, the columns last.
void balance(const kernels::Kernels& kernels, const families::HyperConnection& how,
             std::size_t size, float* matrix) {
  const auto scale_lines = [&](std::size_t along, std::size_t across) {
    for (std::size_t line = 0; line < size; ++line) {
      float sum = 0;
      for (std::size_t i = 0; i < size; ++i) sum += matrix[line * across + i * along];
      for (std::size_t i = 0; i < size; ++i) matrix[line * across + i * along] /= sum + how.epsilon;
    }
  };
  for (std::size_t row = 0; row < size; ++row) softmax(kernels, {matrix + row * size, size});
  for (std::size_t i = 0; i < size * size; ++i) matrix[i] += how.epsilon;
  for (std::size_t round = 0; round < how.rounds; ++round) {
    if (round > 0) scale_lines(1, size);
    scale_lines(size, 1);
  }
}

void set_write_weights(const Lanes& lanes, std::size_t row, const float* logits,
                       float divisor = 1) {
  float* weights = lanes.write_weights(row);
  for (std::size_t i = 0; i < lanes.count(); ++i) weights[i] = logits[i] / divisor;
  lanes.workspace.cpu.kernels.activate(Gating::kSigmoid, weights, nullptr, lanes.count());
  for (std::size_t i = 0; i < lanes.count(); ++i) weights[i] *= 2;
}

// In place, some channels at a time.
void mix(const Lanes& lanes, std::size_t row) {
  constexpr std::size_t kBand = 256;
  std::array<std::array<float, kBand>, families::kMaxStreams> before;
  for (std::size_t at = 0; at < lanes.model.hidden; at += kBand) {
    const std::size_t width = std::min(kBand, lanes.model.hidden - at);
    for (std::size_t from = 0; from < lanes.count(); ++from) {
      std::copy_n(lanes.lane(row, from) + at, width, before[from].data());
      std::fill_n(lanes.lane(row, from) + at, width, 0.0F);
    }
    for (std::size_t i = 0; i < lanes.count() * lanes.count(); ++i) {
      lanes.workspace.cpu.kernels.add_scaled(lanes.lane(row, i % lanes.count()) + at,
                                             before[i / lanes.count()].data(),
                                             lanes.mixture(row)[i], width);
    }
  }
}

}  // namespace

void read_lanes(const families::PlainResidual& /*how*/, const families::Norm& norm,
                const Lanes& lanes, const Rows& inputs) {
  lanes.each_row([&](std::size_t row) {
    const bool blends = lanes.count() > 1;
    if (blends) blend(lanes, row, {lanes.read_weights(row), lanes.count()}, inputs[row]);
    normalise(lanes.workspace, norm, blends ? inputs[row] : lanes.rows[row], inputs.width,
              inputs[row]);
  });
}

void read_lanes(const families::HyperConnection& how, const families::Norm& norm,
                const Lanes& lanes, const Rows& inputs) {
  Workspace& workspace = lanes.workspace;
  const kernels::Kernels& kernels = workspace.cpu.kernels;
  const auto [normed, logits] =
      workspace.mixer_rows(store::row_widths(how, lanes.model), inputs.count);
  lanes.each_row([&](std::size_t row) {
    kernels.rms_norm(lanes.rows[row], nullptr, normed.width, norm.epsilon, normed[row]);
  });
  project_from(workspace, normed, how.weights, logits.data);
  const std::size_t count = lanes.count();
  const float* biases = workspace.vector(how.biases);
  const float* scales = workspace.vector(how.scales);
  lanes.each_row([&](std::size_t row) {
    float* own = logits[row];
    for (std::size_t i = 0; i < logits.width; ++i)
      own[i] = own[i] * scales[std::min<std::size_t>(i / count, 2)] + biases[i];
    kernels.activate(Gating::kSigmoid, own, nullptr, count);
    for (std::size_t i = 0; i < count; ++i) own[i] += how.epsilon;
    if (how.reads_late) std::swap_ranges(own, own + count, lanes.read_weights(row));
    blend(lanes, row, {own, count}, inputs[row]);
    normalise(workspace, norm, inputs[row], inputs.width, inputs[row]);
    if (logits.width == count) return;
    set_write_weights(lanes, row, own + count);
    std::copy_n(own + 2 * count, count * count, lanes.mixture(row));
    balance(kernels, how, count, lanes.mixture(row));
  });
}

void read_lanes(const families::GatedHyperConnection& how, const families::Norm& norm,
                const Lanes& lanes, const Rows& inputs) {
  Workspace& workspace = lanes.workspace;
  const kernels::Kernels& kernels = workspace.cpu.kernels;
  const auto [normed, gates, narrow, writes] =
      workspace.mixer_rows(store::row_widths(how, lanes.model), inputs.count);
  const auto count = static_cast<float>(lanes.count());
  lanes.each_row([&](std::size_t row) {
    normalise(workspace, norm, lanes.rows[row], normed.width, normed[row]);
  });
  project_from(workspace, normed, how.down, narrow.data);
  if (how.write_gates) project(workspace, {{*how.write_gates, writes.data}});
  workspace.cpu.each_row(narrow.count, narrow.width, [&](std::size_t row) {
    for (std::size_t i = 0; i < narrow.width; ++i) narrow[row][i] /= count;
    kernels.activate(Gating::kSilu, narrow[row], nullptr, narrow.width);
  });
  project_from(workspace, narrow, how.up, gates.data);
  lanes.each_row([&](std::size_t row) {
    kernels.activate(Gating::kSigmoid, gates[row], normed[row], gates.width);
    std::fill_n(inputs[row], inputs.width, 0.0F);
    for (std::size_t at = 0; at < gates.width; at += inputs.width)
      kernels.add_scaled(inputs[row], gates[row] + at, 1 / count, inputs.width);
    if (how.write_gates) set_write_weights(lanes, row, writes[row], count);
  });
}

void read_lanes(const families::AttentionResidual& how, const families::Norm& norm,
                const Lanes& lanes, const Rows& inputs) {
  Workspace& workspace = lanes.workspace;
  const Rows scores{workspace.mixing.data(), inputs.count, how.earlier + 1};
  lanes.each_row([&](std::size_t row) {
    for (std::size_t i = 0; i < scores.width; ++i) {
      normalise(workspace, how.key_norm, lanes.lane(row, i), inputs.width, inputs[row]);
      scores[row][i] =
          workspace.cpu.kernels.dot(inputs[row], workspace.vector(how.query), inputs.width);
    }
    softmax(workspace.cpu.kernels, {scores[row], scores.width});
    blend(lanes, row, {scores[row], scores.width}, inputs[row]);
    normalise(workspace, norm, inputs[row], inputs.width, inputs[row]);
    if (!how.starts_sum) return;
    std::copy_n(lanes.lane(row, 0), inputs.width, lanes.lane(row, how.earlier + 1));
    std::fill_n(lanes.lane(row, 0), inputs.width, 0.0F);
  });
}

void write_lanes(const families::Connection& junction, const Lanes& lanes, std::size_t row,
                 const float* result) {
  const auto add = [&](std::size_t lane, float weight) {
    lanes.workspace.cpu.kernels.add_scaled(lanes.lane(row, lane), result, weight,
                                           lanes.model.hidden);
  };
  const bool mixes = std::holds_alternative<families::HyperConnection>(junction.streams);
  if (!mixes && !std::holds_alternative<families::GatedHyperConnection>(junction.streams))
    return add(0, lanes.model.residual_scale);
  if (mixes) mix(lanes, row);
  for (std::size_t lane = 0; lane < lanes.count(); ++lane)
    add(lane, lanes.write_weights(row)[lane]);
}

}  // namespace larder::compute
