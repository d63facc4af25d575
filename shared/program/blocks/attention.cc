// Grouped-query attention (GQA).
#include "shared/program/blocks/blocks.h"

namespace larder::program {

Value emit_block(Builder& b, const families::Attention& a, Value x) {
  using Map = ops::Map;
  const std::optional<families::RelativeBias>& bias = a.relative_bias;
  auto [q, k, v, mixtures] =
      b.linears(x, a.query, a.key, a.value, bias ? std::optional(bias->mixture) : std::nullopt);
  Value gates;
  if (a.gated) {
    gates = b.from_heads(q, a.heads, a.key_width, a.value_width);
    q = b.from_heads(q, a.heads, 0, a.key_width);
  }
  if (a.key_convolution) k = b.add(b.convolve(k, *a.key_convolution), k);
  if (a.value_convolution) v = b.add(b.convolve(v, *a.value_convolution), v);
  b.normalise(q, a.query_norm);
  b.normalise(k, a.key_norm);
  for (const Value each : {q, k, v}) {
    if (a.clip) b.emit(Map{Map::Kind::kClamp, each, *a.clip});
  }
  for (const Value each : {q, mixtures}) {
    if (a.length_scaling && !each.empty())
      b.emit(Map{Map::Kind::kLengthScale, each, a.length_scaling->rate, a.length_scaling->floor});
  }
  b.rotate(q, a.rope, {a.heads});
  b.rotate(k, a.rope, {a.kv_heads});

  ops::Attend attend{q, b.buffer(a.heads * a.value_width), a.heads, a.scale, a.slot};
  attend.sinks = a.sinks;
  if (bias) attend.bias = {bias->table, bias->extent, mixtures};
  if (a.ring) {
    attend.keys = k;
    attend.values = v;
  } else {
    b.emit(ops::AppendKv{a.slot, k, v});
  }
  if (a.indexer) {
    select_keys(b, *a.indexer, a.rope, x, x);
    attend.selected = b.selected_keys;
  }
  b.emit(attend);
  return b.linear(
      a.gated ? b.activate(gates, kernels::Gating::kSigmoid, attend.output) : attend.output,
      a.output);
}

}  // namespace larder::program
