#include "kernels/gpu/needs.h"

#include <algorithm>

#include "kernels/gpu/spaces.h"

namespace larder::kernels::gpu {
namespace {

class Survey {
 public:
  Survey(const Abilities& abilities, const Bounds& bounds)
      : abilities_(abilities), bounds_(bounds) {}

  Needs result() {
    needs_.workspace_bytes = space_.used_bytes();
    return std::move(needs_);
  }

  template <typename Plain>
  void operator()(const Plain& /*op*/) {}

  // The rows of a table on disk, and their numbers, are the host's.
  void operator()(const ops::LookUp& /*op*/) { require(false); }
  void operator()(const ops::HashNgrams& /*op*/) { require(false); }
  void operator()(const ops::TokenIds& /*op*/) { require(false); }

  void operator()(const ops::Map& op) {
    require(op.kind != ops::Map::Kind::kClip);  // only towers have it
    if (op.kind == ops::Map::Kind::kAddBias) numbers(op.bias);
    space_.take(bounds_.rows * sizeof(float));
  }
  void operator()(const ops::Multiply& op) { numbers(op.weights); }
  void operator()(const ops::Normalise& op) { numbers(op.norm.weight, op.norm.bias); }

  void operator()(const ops::MatMul& op) {
    for (const ops::WeightId id : op.weights) matrix(id);
    Inputs(op.forms, bounds_.rows, op.input.width, space_);
  }
  void operator()(const ops::HeadMatMul& op) {
    const Matrix& first = bounds_.weights[op.first];
    for (ops::WeightId id = op.first; id < op.first + op.heads; ++id) {
      matrix(id);
      require(is_alike(bounds_.weights[id], first));
    }
    Inputs(form_of(first), bounds_.rows * op.heads, first.columns, space_);
  }

  void operator()(const ops::AppendKv& op) { cache(op.slot); }
  void operator()(const ops::Attend& op) {
    cache(op.slot);
    std::size_t spans = most_spans(op.slot, op.compressed ? ops::Value{} : op.selected,
                                   op.block_rows + op.span_rows);
    if (op.compressed) {
      cache(*op.compressed);
      spans += most_spans(*op.compressed, op.selected, 1);
    }
    numbers(op.sinks);
    if (op.bias.extent > 0) numbers(op.bias.table);
    require(op.bias.mixtures.offset == 0 && op.heads * kTileQueries <= kMostGroups);
    batches(attention_row_bytes(op, spans));
  }
  void operator()(const ops::SelectKeys& op) {
    cache(op.slot);
    batches(sizeof(float) * score_floats(op, steady(longest() / bounds_.slots[op.slot].ratio)));
  }
  void operator()(const ops::Compress& op) {
    numbers(op.gate_biases);
    needs_.slots.push_back(op.state);
  }

  void operator()(const ops::Convolve& op) {
    numbers(op.convolution.weights);
    needs_.slots.push_back(op.convolution.tail);
  }
  void operator()(const ops::Decay& op) {
    numbers(op.rates);
    require(op.least || abilities_.doubles);
  }
  void operator()(const ops::Softplus& /*op*/) { require(abilities_.doubles); }
  void operator()(const ops::DeltaRule& op) {
    needs_.slots.push_back(op.state);
    require(op.keys.width / op.key_heads <= kMostDeltaKeyWidth);
    space_.take(2 * slot_bytes(bounds_.slots[op.state]));
  }

  void operator()(const ops::Route& op) {
    numbers(op.router->logits.bias, op.router->selection_bias, op.router->expert_scales);
    space_.take(op.router->span_bias.size() * sizeof(float));
    require(op.logits.width <= kMostRouted && op.ids.width <= kMostPicks &&
            (op.router->scoring != ops::Scoring::kSqrtSoftplus || abilities_.doubles));
  }
  void operator()(const ops::Experts& op) {
    for (const ops::SharedExpert& shared : op.shared) {
      matrix(shared.gate.weight);
      if (shared.up) matrix(shared.up->weight);
      matrix(shared.down.weight);
    }
  }
  void routed(const ops::Experts& op, const ExpertShape& shape) {
    for (const Matrix& part : std::span(shape).first(op.matrices))
      require(can_multiply(abilities_, part));
    needs_.numbers = op.biases;
    if (op.result_norm) numbers(op.result_norm->weight);
    ExpertSpace(op, bounds_.rows, bounds_.decode_rows, space_);
  }

  void operator()(const ops::HyperWeights& op) { numbers(op.biases, op.scales); }
  void operator()(const ops::DepthWeights& op) {
    numbers(op.norm.weight, op.norm.bias, op.query);
    require(op.output.width <= kMostPicks);
    space_.take(bounds_.rows * op.values.width * sizeof(float));
  }

 private:
  void require(bool holds) { needs_.is_supported &= holds; }

  template <typename... Ids>
  void numbers(const Ids&... ids) {
    for (const std::optional<ops::WeightId> id : {std::optional<ops::WeightId>(ids)...}) {
      if (id) needs_.numbers.push_back(*id);
    }
  }

  void matrix(ops::WeightId id) {
    needs_.matrices.push_back(id);
    require(can_multiply(abilities_, bounds_.weights[id]));
  }

  void cache(ops::SlotId id) {
    needs_.slots.push_back(id);
    take_ring(bounds_.slots[id], bounds_.rows, std::min(bounds_.rows, bounds_.sequences), space_);
  }

  // A draft may lie anywhere in the context's last page.
  std::size_t longest() const { return bounds_.context + kPageKeys; }

  std::size_t most_spans(ops::SlotId id, ops::Value selected, std::size_t block_rows) const {
    return spans_of(bounds_.slots[id], longest(), selected, block_rows);
  }

  void batches(std::size_t row_bytes) {
    space_.take(std::clamp(bounds_.batch_bytes, row_bytes, bounds_.rows * row_bytes));
  }

  const Abilities& abilities_;
  const Bounds& bounds_;
  Needs needs_;
  Space space_;
};

}  // namespace

ops::Value made_on_host(const ops::Op& op) {
  if (const auto* own = std::get_if<ops::Embed>(&op)) return own->output;
  if (const auto* own = std::get_if<ops::Constant>(&op)) return own->output;
  if (const auto* own = std::get_if<ops::RopeTable>(&op)) return own->output;
  return {};
}

Needs needs_of(const ops::Op& op, const Abilities& abilities, const Bounds& bounds) {
  Survey survey(abilities, bounds);
  std::visit(survey, op);
  return survey.result();
}

Needs needs_of_routed(const ops::Experts& op, const ExpertShape& shape, const Abilities& abilities,
                      const Bounds& bounds) {
  Survey survey(abilities, bounds);
  survey.routed(op, shape);
  return survey.result();
}

std::size_t slot_bytes(const ops::SlotPlace& slot) {
  using enum ops::Slot::Kind;
  assert(slot.kind != kPicks);
  return slot.kind == kFloats ? slot.floats * sizeof(float)
                              : slot.page_bytes() * (slot.kind == kRing ? slot.ring_pages() : 1);
}

}  // namespace larder::kernels::gpu
