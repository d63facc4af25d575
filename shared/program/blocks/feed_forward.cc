// A mixture of experts (MoE). A dense feed-forward network is one expert that is always selected.
#include <cassert>

#include "shared/program/blocks/blocks.h"

namespace larder::program {
namespace {

ops::Route route(Builder& b, const families::FeedForward& network, Value logits) {
  const std::uint32_t top_k = b.model.plan.layers[network.expert_layer].top_k;
  return {&*network.router, logits, b.buffer(top_k, ops::Type::kU32), b.buffer(top_k)};
}

std::optional<ops::Experts::Lookahead> lookahead(Builder& b, std::uint32_t layer, Value x) {
  const std::size_t layers = b.model.own_expert_layers();
  if (layer >= layers) return std::nullopt;
  const families::FeedForward& next = b.model.feed_forward(layer);
  ops::Experts::Lookahead ahead{layer, layer + 1 == layers && b.model.last_branch_is_for_logits()};
  if (!next.router) return ahead;
  ahead.logits = b.matmul(x, {next.router->logits.weight});
  ahead.route = route(b, next, ahead.logits.outputs.front());
  ahead.route->is_prediction = true;
  return ahead;
}

void add_shared_experts(Builder& b, const families::FeedForward& network, Value x,
                        ops::Experts& op) {
  ops::Forms& forms = network.latent ? op.hidden_forms : op.input_forms;
  if (network.latent) op.hidden = x;
  op.shared = network.shared;
  for (const ops::SharedExpert& shared : op.shared) {
    forms |= b.forms_of(shared.gate.weight) | b.forms_of(shared.up.value_or(shared.gate).weight);
    op.down_forms |= b.forms_of(shared.down.weight);
    op.shared_outputs.push_back(b.buffer(x.width));
  }
  op.lookahead = lookahead(b, network.expert_layer + 1, x);
  if (op.lookahead) forms |= op.lookahead->logits.forms;
}

}  // namespace

ops::Experts routed_experts(Builder& b, const families::FeedForward& network, Value x) {
  ops::Experts op{.layer = network.expert_layer,
                  .top_k = b.model.plan.layers[network.expert_layer].top_k,
                  .width = network.width,
                  .matrices = network.matrices(),
                  .gating = network.gating,
                  .biases = network.biases,
                  .input = x,
                  .output = b.buffer(x.width),
                  .scale = network.dense_scale};
  for (const families::Expert& expert : b.model.plan.layers[op.layer].experts) {
    assert(expert.parts.size() == op.matrices && expert.parts.front().columns == x.width);
    assert(expert.parts.back().columns == op.width && expert.parts.back().rows == x.width);
    for (const families::StoredMatrix& part : expert.parts)
      (&part == &expert.parts.back() ? op.down_forms : op.input_forms) |= form_of(part.type);
  }
  return op;
}

Value emit_block(Builder& b, const families::FeedForward& network, Value x) {
  // Route adds the router's bias itself, as it must for the lookahead.
  std::vector<std::optional<ops::Linear>> matrices(2);
  if (network.router) matrices[0] = ops::Linear{network.router->logits.weight};
  if (network.latent) matrices[1] = network.latent->in;
  for (const ops::SharedExpert& shared : network.shared) matrices.push_back(shared.weight);
  const std::vector<Value> projected = b.linear_list(x, matrices);

  ops::Experts op = routed_experts(b, network, network.latent ? projected[1] : x);
  Value shared_scores;
  if (network.router) {
    const ops::Route routing = route(b, network, projected[0]);
    b.emit(routing);
    op.ids = routing.ids;
    op.weights = routing.weights;
    const std::uint32_t count = network.router->shared_scores;
    shared_scores = routing.logits.slice(routing.logits.width - count, count);
  }
  add_shared_experts(b, network, x, op);
  b.emit(op);

  Value y = op.output;
  if (network.latent) y = b.linear(b.normalise(y, network.latent->norm), network.latent->out);
  for (std::uint32_t i = 0; i < network.shared.size(); ++i) {
    Value weight = shared_scores.empty() ? Value{} : shared_scores.slice(i, 1);
    if (network.shared[i].weight) weight = b.activate(projected[2 + i], kernels::Gating::kSigmoid);
    b.emit(ops::Add{y, op.shared_outputs[i], weight});
  }
  return y;
}

}  // namespace larder::program
