// DeepSeek V4's attention: one head that is both key and value, over a sliding window and over
// compressed entries.
#include "shared/program/blocks/blocks.h"

namespace larder::program {
namespace {

Value finish_window_keys(Builder& b, const families::CompressedAttention& a, Value kv) {
  return b.round(b.rotate(b.normalise(kv, a.key_norm), a.rope, {}), a.rounding);
}

void append_entries(Builder& b, const families::CompressedAttention& a, Value x) {
  const Value entries = compress(b, *a.compressor, x);
  if (a.indexer && a.indexer->keys_from_entries)
    append_compressed(b, *a.indexer->keys, a.rope, compress(b, *a.indexer->keys, entries));
  append_compressed(b, *a.compressor, a.rope, entries);
}

}  // namespace

void append_window_keys(Builder& b, const families::CompressedAttention& a, Value x) {
  b.emit(ops::AppendKv{a.window, {}, finish_window_keys(b, a, b.linear(x, a.key)), true});
}

Value emit_block(Builder& b, const families::CompressedAttention& a, Value x) {
  const auto [query_latent, kv] = b.linears(x, a.query_down, a.key);
  finish_window_keys(b, a, kv);
  b.normalise(query_latent, a.query_norm);
  if (a.compressor) append_entries(b, a, x);
  if (a.indexer) select_keys(b, *a.indexer, a.rope, x, query_latent);
  const Value q = b.linear(query_latent, a.query), mixed = b.buffer(q.width);
  if (a.normalises_queries)
    b.normalise(q, ops::Norm{.epsilon = a.query_norm.epsilon, .run = a.width});
  b.rotate(q, a.rope, {a.heads});
  b.emit(ops::Attend{.queries = q,
                     .output = mixed,
                     .heads = a.heads,
                     .scale = a.scale,
                     .slot = a.window,
                     .compressed = a.entries,
                     .selected = b.selection_if(a.sparse),
                     .sinks = a.sinks,
                     .values = kv,
                     .block_rows = a.block_rows});
  b.rotate(mixed, a.rope, {.heads = a.heads, .inverse = true});

  const std::uint32_t groups = a.groups.size();
  const Value joined = b.buffer(groups * a.group_width);
  for (std::uint32_t i = 0; i < groups; ++i)
    b.emit(ops::Copy{b.linear(mixed.part(i, groups), a.groups[i]), joined.part(i, groups)});
  return b.linear(joined, a.output);
}

}  // namespace larder::program
