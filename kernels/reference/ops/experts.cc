#include <algorithm>
#include <cmath>

#include "kernels/activations.h"
#include "kernels/reference/math.h"
#include "kernels/reference/ops.h"

namespace larder::kernels::reference {
namespace {

using Groups = std::bitset<ops::kMaxExpertGroups>;

// Of those below `count` that `allowed` admits, the best first. Ties go to the lower.
template <typename Score, typename Allowed>
void top_k(std::size_t count, Score score, Allowed allowed, std::span<std::uint32_t> best) {
  std::size_t seen = 0;
  for (std::uint32_t index = 0; index < count; ++index) {
    if (!allowed(index)) continue;
    std::size_t at = std::min(seen++, best.size());
    for (; at > 0 && score(index) > score(best[at - 1]); --at) {
      if (at < best.size()) best[at] = best[at - 1];
    }
    if (at < best.size()) best[at] = index;
  }
  assert(seen >= best.size());
}

template <typename Score>
Groups top_groups(const ops::Router& router, std::size_t group_size, Score score) {
  if (router.groups == router.top_k_groups) return Groups().set();
  const auto any = [](std::size_t) { return true; };
  std::array<float, ops::kMaxExpertGroups> sums{};
  for (std::size_t group = 0; group < router.groups; ++group) {
    const auto within = [&](std::size_t i) { return score(group * group_size + i); };
    std::array<std::uint32_t, 2> two{};
    top_k(group_size, within, any, two);
    sums[group] = within(two[0]) + within(two[1]);
  }
  std::array<std::uint32_t, ops::kMaxExpertGroups> best{};
  const auto sum_of = [&](std::size_t group) { return sums[group]; };
  top_k(router.groups, sum_of, any, std::span(best).first(router.top_k_groups));
  Groups groups;
  for (std::size_t i = 0; i < router.top_k_groups; ++i) groups.set(best[i]);
  return groups;
}

void select_experts(const ops::Router& router, const float* bias, std::uint32_t token,
                    std::span<const float> scores, std::span<std::uint32_t> ids) {
  if (!router.by_token.empty()) {
    std::copy_n(&router.by_token[token * ids.size()], ids.size(), ids.begin());
    return;
  }
  const auto score = [&](std::size_t id) {
    return bias != nullptr ? scores[id] + bias[id] : scores[id];
  };
  const std::size_t group_size = scores.size() / router.groups;
  const Groups groups = top_groups(router, group_size, score);
  const auto allowed = [&](std::uint32_t id) { return groups.all() || groups[id / group_size]; };
  top_k(scores.size(), score, allowed, ids);
  std::ranges::sort(ids);
}

std::vector<float> multiply_one(const Kernels& kernels, const Matrix& weights, const float* input,
                                const float* bias = nullptr) {
  const ActivationType form = info(weights.type).activations;
  std::vector<std::byte> prepared(activation_bytes(form, weights.columns));
  kernels.prepare(form, input, weights.columns, prepared.data());
  const std::byte* start = prepared.data();
  std::vector<float> output(weights.rows);
  kernels.multiply({weights, &start, 1, output.data(), output.size()});
  if (bias != nullptr) kernels.add_scaled(output.data(), bias, 1, output.size());
  return output;
}

// Without an up matrix, `gate` has both interleaved if it is twice as wide as `down` takes.
std::vector<float> finish_mlp(const Kernels& kernels, Gating gating, std::vector<float> gate,
                              std::vector<float> up, const Matrix& down) {
  if (gate.size() == 2 * down.columns) {
    for (std::size_t i = 0; i < down.columns; ++i) {
      gate[i] = gate[2 * i];
      up.push_back(gate[2 * i + 1]);
    }
  }
  kernels.activate(gating, gate.data(), up.empty() ? nullptr : up.data(), down.columns);
  return multiply_one(kernels, down, gate.data());
}

}  // namespace

void define(const ops::Route& op, const ops::Frame& frame, std::size_t row) {
  const ops::Router& router = *op.router;
  const Kernels& kernels = frame.kernels;
  const std::span logits = frame.row(op.logits, row);
  const std::span ids = frame.row<std::uint32_t>(op.ids, row);
  const std::span shared = logits.last(router.shared_scores);
  if (router.logits.bias)
    kernels.add_scaled(logits.data(), frame.numbers(router.logits.bias), 1, logits.size());
  if (router.scoring == ops::Scoring::kSigmoid)
    kernels.activate(Gating::kSigmoid, logits.data(), nullptr, logits.size());
  if (router.scoring == ops::Scoring::kSqrtSoftplus) {
    for (float& logit : logits) logit = static_cast<float>(std::sqrt(math::softplus(logit)));
  }
  // Before a softmax, whose exp would round close logits together.
  select_experts(router, frame.numbers(router.selection_bias), frame.rows[row].token,
                 logits.first(logits.size() - shared.size()), ids);
  float total = 1;
  if (router.scoring == ops::Scoring::kSoftmax) {
    const float largest = kernels.largest(logits.data(), logits.size());
    total = kernels.exp_and_sum(logits.data(), largest, logits.size(), logits.data());
  }
  if (router.renormalise) {
    total = 1e-20F;
    for (const std::uint32_t id : ids) total += logits[id];
    for (const float score : shared) total += score;
  }
  float* weights = frame.view(op.weights)[row];
  for (const std::uint32_t id : ids) *weights++ = logits[id] / total * router.scale;
  for (float& score : shared) score = score / total * router.scale;
}

// The down matrix's bias is inside the routing weight.
void add_expert(const ops::Experts& op, const ops::Frame& frame, std::size_t row, std::size_t index,
                const float* result) {
  const std::span sum = frame.row(op.output, row);
  if (index == 0) std::ranges::fill(sum, 0.0F);
  const float weight = op.ids.empty() ? op.scale : frame.row(op.weights, row)[index];
  frame.kernels.add_scaled(sum.data(), result, weight, sum.size());
  if (op.biases.empty()) return;
  const std::size_t id = op.ids.empty() ? 0 : frame.row<std::uint32_t>(op.ids, row)[index];
  frame.kernels.add_scaled(sum.data(), frame.numbers(op.biases.back()) + id * sum.size(), weight,
                           sum.size());
}

void run(const ops::Experts& op, const ops::Frame& frame, const ExpertMatrix& matrix_of) {
  for (std::size_t row = 0; row < frame.rows.size(); ++row) {
    for (std::size_t index = 0; index < op.top_k; ++index) {
      const std::uint32_t id = op.ids.empty() ? 0 : frame.row<std::uint32_t>(op.ids, row)[index];
      const auto half = [&](std::size_t which) {
        if (which + 1 == op.matrices) return std::vector<float>();
        const Matrix weights = matrix_of(id, which);
        return multiply_one(
            frame.kernels, weights, frame.view(op.input)[row],
            op.biases.empty() ? nullptr : frame.numbers(op.biases[which]) + id * weights.rows);
      };
      const Matrix down = matrix_of(id, op.matrices - 1);
      add_expert(op, frame, row, index,
                 finish_mlp(frame.kernels, op.gating, half(0), half(1), down).data());
    }
    const auto dense = [&](const std::optional<ops::Linear>& linear) {
      const float* input = frame.view(op.hidden.empty() ? op.input : op.hidden)[row];
      return linear ? multiply_one(frame.kernels, frame.weights[linear->weight], input)
                    : std::vector<float>();
    };
    for (std::size_t i = 0; const ops::SharedExpert& shared : op.shared) {
      std::ranges::copy(finish_mlp(frame.kernels, op.gating, dense(shared.gate), dense(shared.up),
                                   frame.weights[shared.down.weight]),
                        frame.view(op.shared_outputs[i++])[row]);
    }
  }
}

void define_step(const ops::MatMul& op, const ops::Frame& frame) {
  for (std::size_t row = 0; row < frame.rows.size(); ++row) {
    for (std::size_t i = 0; i < op.weights.size(); ++i) {
      std::ranges::copy(
          multiply_one(frame.kernels, frame.weights[op.weights[i]], frame.view(op.input)[row]),
          frame.view(op.outputs[i])[row]);
    }
  }
}

void define_step(const ops::HeadMatMul& op, const ops::Frame& frame) {
  for (std::size_t row = 0; row < frame.rows.size(); ++row) {
    for (std::uint32_t head = 0; head < op.heads; ++head) {
      std::ranges::copy(multiply_one(frame.kernels, frame.weights[op.first + head],
                                     frame.view(op.input.part(head, op.heads))[row]),
                        frame.view(op.output.part(head, op.heads))[row]);
    }
  }
}

}  // namespace larder::kernels::reference
