// Grouped-query attention (GQA).
#include "shared/program/blocks/blocks.h"

namespace larder::program {
namespace {

using Map = ops::Map;

// Those that the block lacks are empty.
struct Projections {
  Value q, k, v, mixtures, gates, sinks;
};

// An input of three times the hidden size has a part each for the queries, the keys and the values.
Projections project(Builder& b, const families::Attention& a, Value x) {
  const bool is_one = x.width == b.model.hidden;
  const auto input = [&](std::uint32_t which) { return is_one ? x : x.part(which, 3); };
  const auto when = [](bool holds, const auto& matrix) {
    return holds ? std::optional<ops::Linear>(matrix) : std::nullopt;
  };
  const std::optional mixture =
      a.relative_bias ? std::optional(a.relative_bias->mixture) : std::nullopt;
  auto [q, k, v, mixtures, gates, sinks] = b.linears(
      input(0), a.query, when(is_one, a.key), when(is_one, a.value), mixture, a.gate, a.row_sinks);
  if (!is_one) {
    k = b.linear(input(1), a.key.value());
    v = b.linear(input(2), a.value.value());
  }
  if (a.key && !a.value) v = b.from_heads(k, a.kv_heads, 0, a.key_width);
  if (a.gated) {
    gates = b.from_heads(q, a.heads, a.key_width, a.value_width);
    q = b.from_heads(q, a.heads, 0, a.key_width);
  }
  return {q,
          b.convolve(k, a.key_convolution, input(1)),
          b.convolve(v, a.value_convolution, input(2)),
          mixtures,
          gates,
          sinks};
}

void finish_heads(Builder& b, const families::Attention& a, const Projections& p) {
  b.normalise(p.q, a.query_norm);
  b.normalise(p.k, a.key_norm);
  b.scale(b.normalise(p.v, a.value_norm), a.value_scale);
  if (a.relative_bias) b.normalise(p.mixtures, a.relative_bias->norm);
  for (const Value each : {p.q, p.k, p.v}) {
    if (a.clip) b.emit(Map{Map::Kind::kClamp, each, *a.clip});
  }
  for (const Value each : {p.q, p.mixtures}) {
    if (a.length_scaling && !each.empty())
      b.emit(Map{Map::Kind::kLengthScale, each, a.length_scaling->rate, a.length_scaling->floor});
  }
  b.rotate(p.q, a.rope, {a.heads});
  if (a.key) b.rotate(p.k, a.rope, {a.kv_heads});
}

Value attend(Builder& b, const families::Attention& a, const Projections& p, Value x) {
  ops::Attend op{p.q, b.buffer(a.heads * a.value_width), a.heads, a.scale, a.slot};
  op.sinks = a.sinks;
  op.row_sinks = p.sinks;
  if (a.sees_images && b.model.senses.vision) op.span_rows = b.model.senses.vision->most_tokens;
  if (a.bidirectional) op.span_rows = b.model.max_context;
  assert(op.span_rows == 0 || !a.ring);
  if (a.relative_bias) op.bias = {a.relative_bias->table, a.relative_bias->extent, p.mixtures};
  if (a.ring) {
    op.keys = p.k;
    op.values = p.v;
    op.block_rows = a.block_rows;
  } else if (a.key) {
    b.emit(ops::AppendKv{a.slot, p.k, p.v});
  }
  if (a.indexer) {
    select_keys(b, *a.indexer, a.rope, x, x);
    op.selected = b.selected_keys;
  }
  b.emit(op);
  return op.output;
}

// Each KV head sees other keys, and so is attention of its own.
Value attend_by_head(Builder& b, const families::Attention& a, const Projections& p, Value x) {
  assert(!a.ring && !a.sinks && !a.row_sinks && !a.relative_bias);
  const std::uint32_t count = a.kv_heads;
  for (std::uint32_t i = 0; i < count; ++i)
    b.emit(ops::AppendKv{a.slot + i, p.k.part(i, count), p.v.part(i, count)});
  const std::vector<Value> selections = select_by_head(b, *a.indexer, a.rope, x);
  const Value y = b.buffer(a.heads * a.value_width);
  for (std::uint32_t i = 0; i < count; ++i) {
    b.emit(ops::Attend{p.q.part(i, count),
                       y.part(i, count),
                       a.heads / count,
                       a.scale,
                       a.slot + i,
                       {},
                       selections.at(i)});
  }
  return y;
}

}  // namespace

void scale_queries(Builder& b, const std::optional<families::SoftmaxScaling>& scaling, Value q,
                   std::uint32_t heads) {
  if (!scaling) return;
  const Value factors = b.multiply(b.constant({1}, heads), scaling->slopes);
  b.emit(Map{Map::Kind::kLogPosition, factors});
  b.emit(ops::Multiply{q, b.add_bias(factors, scaling->biases)});
}

void append_window_keys(Builder& b, const families::Attention& a,
                        const families::BlockHead::LayerKeys& own, Value x) {
  const auto [k, v] = b.linears(x, own.key, own.value);
  b.emit(
      ops::AppendKv{a.slot, b.rotate(b.normalise(k, own.key_norm), a.rope, {a.kv_heads}), v, true});
}

Value emit_block(Builder& b, const families::Attention& a, Value x) {
  const Projections p = project(b, a, x);
  finish_heads(b, a, p);
  const bool by_head = a.indexer && a.indexer->by_head;
  const Value y =
      b.normalise(by_head ? attend_by_head(b, a, p, x) : attend(b, a, p, x), a.output_norm);
  return b.linear(p.gates.empty() ? y : b.activate(p.gates, kernels::Gating::kSigmoid, y),
                  a.output);
}

}  // namespace larder::program
