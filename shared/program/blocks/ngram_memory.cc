// Engram: adds to each stream what a table on disk holds for the n-grams that end at the token.
#include "shared/program/blocks/blocks.h"

namespace larder::program {

Value request_ngram_rows(Builder& b, const families::NgramMemory& memory) {
  const Value rows = b.buffer(memory.heads.size(), ops::Type::kU64);
  b.emit(ops::HashNgrams{memory.folded_tokens, memory.multipliers, memory.heads, memory.filler,
                         memory.ends_at_filler, memory.tokens, rows, memory.skips_spans});
  b.emit(ops::LookUp{memory.table, rows});
  return rows;
}

void add_ngram_memory(Builder& b, const families::NgramMemory& memory, Value rows, Value streams) {
  const Value found = b.buffer(rows.width * b.model.plan.tables[memory.table].columns());
  b.emit(ops::LookUp{memory.table, rows, found});
  const auto [keys, value] = b.linears(found, memory.key, memory.value);
  b.normalise(keys, memory.key_norm);
  b.emit(ops::GateByMatch{keys, b.norm(streams, memory.query_norm), value});
  b.add(streams, keys);
  if (!memory.convolution) return;
  const Value convolved =
      b.convolve(b.normalise(keys, memory.convolution_norm), *memory.convolution);
  b.add(streams, b.activate(convolved, kernels::Gating::kSilu));
}

}  // namespace larder::program
