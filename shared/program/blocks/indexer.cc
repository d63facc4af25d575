// Sparse attention's indexer, and the compressor that makes one key of a group of tokens.
#include "shared/base/error.h"
#include "shared/program/blocks/blocks.h"

namespace larder::program {

Value compress(Builder& b, const families::Compressor& compressor, Value x) {
  auto [keys, gates] = b.linears(x, compressor.values, compressor.gates);
  const bool norm_first = compressor.norm.bias.has_value();
  if (norm_first) b.normalise(keys, compressor.norm);
  if (compressor.open_group) {
    const Value pooled = b.buffer(compressor.width);
    b.emit(ops::Compress{keys, gates, pooled, compressor.gate_biases,
                         b.model.slots[compressor.slot].ratio, *compressor.open_group});
    keys = pooled;
  }
  return norm_first ? keys : b.normalise(keys, compressor.norm);
}

void append_compressed(Builder& b, const families::Compressor& compressor, const ops::Rope& rope,
                       Value keys) {
  const ops::Slot& slot = b.model.slots[compressor.slot];
  b.rotate(keys, rope, {.pairing = compressor.pairing, .ratio = slot.ratio});
  b.round(keys, compressor.rounding);
  b.emit(slot.key_width > 0 ? ops::AppendKv{compressor.slot, keys}
                            : ops::AppendKv{compressor.slot, {}, keys});
}

// The models also scale all scores by a constant, which changes no selection.
void select_keys(Builder& b, const families::Indexer& indexer, const ops::Rope& rope, Value x,
                 Value query_input) {
  if (indexer.keys && !indexer.keys_from_entries)
    append_compressed(b, *indexer.keys, rope, compress(b, *indexer.keys, x));
  const Value weights =
      indexer.head_weights ? b.linear(x, *indexer.head_weights) : b.constant({1}, indexer.heads);
  const Value q = b.normalise(b.linear(query_input, indexer.query), indexer.query_norm);
  b.rotate(
      q, rope,
      {.heads = indexer.heads, .pairing = indexer.keys ? indexer.keys->pairing : std::nullopt});
  b.round(q, indexer.rounding);

  const std::optional<ops::CandidateBlocks>& blocks = indexer.candidates;
  if (blocks && blocks->is_made_here)
    b.candidate_blocks = b.buffer(blocks->blocks, ops::Type::kU32);
  if (blocks && b.candidate_blocks.empty())
    base::fail("an indexer takes candidate blocks, but no layer before it makes any");
  b.selected_keys =
      b.buffer(1 + indexer.most_seen(b.model.slots[indexer.slot].ratio), ops::Type::kU32);
  b.emit(ops::SelectKeys{q, weights, b.selected_keys, indexer.slot, indexer.top_k,
                         indexer.chooses_tokens, blocks, blocks ? b.candidate_blocks : Value{}});
}

}  // namespace larder::program
