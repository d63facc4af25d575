// RoPE, the KV cache, attention and indexers.
#include <algorithm>

#include "kernels/gpu/encoder.h"
#include "kernels/reference/ops.h"

namespace larder::kernels::gpu {
namespace {

// As the append kernel leaves a head's key or value for the host: its numbers, then any scales.
struct Record {
  Record(CacheType type, std::size_t width)
      : count(width),
        number_bytes(4 >> static_cast<int>(type)),
        scales(type == CacheType::kQ8_0 ? tiles(width, kScaledChannels) : 0),
        scales_at(aligned(width * number_bytes, sizeof(float))),
        bytes(scales_at + scales * sizeof(float)) {}

  std::size_t count, number_bytes, scales, scales_at, bytes;
};

template <std::size_t kBytes>
void put_across_keys(const std::byte* from, std::size_t count, std::byte* to) {
  for (std::size_t i = 0; i < count; ++i)
    std::memcpy(to + i * kPageKeys * kBytes, from + i * kBytes, kBytes);
}

void store_records(const ops::SlotPlace& slot, std::span<const ops::StepRow> rows,
                   const std::byte* records) {
  const Record key(slot.layout.type, slot.key_width), value(slot.layout.type, slot.value_width);
  const HeadOffsets offsets = head_offsets(slot.layout);
  const auto put_key = key.number_bytes == 4   ? put_across_keys<4>
                       : key.number_bytes == 2 ? put_across_keys<2>
                                               : put_across_keys<1>;
  for (const ops::StepRow& row : rows) {
    const std::size_t entry = row.position / slot.ratio, index = slot.index_of(entry);
    for (std::size_t head = 0; head < slot.heads; ++head, records += key.bytes + value.bytes) {
      if ((row.position + 1) % slot.ratio != 0) continue;
      std::byte* page = row.pages[slot.page_of(entry)] + slot.offset + head * slot.head_bytes;
      put_key(records, key.count, page + index * key.number_bytes);
      put_across_keys<4>(records + key.scales_at, key.scales,
                         page + offsets.key_scales + index * sizeof(float));
      std::memcpy(page + offsets.values + index * padded_width(value.count) * value.number_bytes,
                  records + key.bytes, value.count * value.number_bytes);
      std::memcpy(page + offsets.value_scales + index * value.scales * sizeof(float),
                  records + key.bytes + value.scales_at, value.scales * sizeof(float));
    }
  }
}

}  // namespace

Cache Encoder::cache(ops::SlotId id) const {
  const ops::SlotPlace& slot = frame_.slots[id];
  return {0,
          residents_.slot_offsets[id],
          slot.heads,
          slot.key_width,
          slot.value_width,
          slot.ratio,
          slot.window};
}

std::size_t Encoder::most_positions() const {
  return std::ranges::max(frame_.rows, {}, &ops::StepRow::position).position + 1;
}

void Encoder::add(const ops::Rotate& op) {
  stream_.launch(kernel::rotate, over(op.heads * op.table.width / 2),
                 {rows_from(rows(op.values), 0, op.first), rows(op.table), op.heads,
                  op.pairing == ops::RopePairing::kAdjacent ? 1U : 0U, op.inverse ? 1U : 0U});
}

void Encoder::append_to_pages(const ops::AppendKv& op) {
  const ops::SlotPlace* slot = &frame_.slots[op.slot];
  const std::size_t row_bytes = slot->heads * (Record(slot->layout.type, slot->key_width).bytes +
                                               Record(slot->layout.type, slot->value_width).bytes);
  const std::size_t most = Stream::kMostOutboxBytes / row_bytes;
  for (std::size_t first = 0; first < count_; first += most) {
    const std::span own = frame_.rows.subspan(first, std::min(most, count_ - first));
    const std::size_t entries = std::ranges::count_if(
        own, [&](const ops::StepRow& row) { return (row.position + 1) % slot->ratio == 0; });
    const HostMemory records = stream_.outbox(own.size() * row_bytes, entries * row_bytes);
    stream_.traffic().kv_bytes += entries * row_bytes;
    stream_.launch(kernel::append,
                   {tiles(slot->key_width + slot->value_width, kThreads), own.size(), slot->heads},
                   {cache(op.slot), rows_from(rows(op.keys), first),
                    rows_from(rows(op.values), first), tokens_from(first), records.address},
                   cache_type(op.slot));
    stream_.after([=] { store_records(*slot, own, records.bytes); });
  }
}

Cache Encoder::append_to_ring(const ops::AppendKv& op, Space& space) {
  const ops::SlotPlace& slot = frame_.slots[op.slot];
  const std::size_t type = cache_type(op.slot),
                    bands = tiles(slot.page_bytes(), kPieceWords * sizeof(uint));
  Cache ring = cache(op.slot);
  ring.ring = take_ring(slot, count_,
                        std::ranges::count(frame_.rows, 0, &ops::StepRow::earlier_rows), space);
  stream_.launch(kernel::open_ring, {bands, count_}, {ring, site_.table}, type);
  stream_.launch(kernel::append,
                 {tiles(slot.key_width + slot.value_width, kThreads), count_, slot.heads},
                 {ring, rows(op.keys), rows(op.values), site_.table}, type);
  for (std::size_t first = 0, end = 0; end <= count_; ++end) {
    if (end < count_ && frame_.rows[end].state_after != nullptr) continue;
    stream_.launch(kernel::save_ring, {bands, end - first, slot.ring_pages()},
                   {ring, tokens_from(first)}, type);
    first = end + 1;
  }
  write_states_through(op.slot);
  return ring;
}

void Encoder::add(const ops::AppendKv& op) {
  if (!op.is_ring) return append_to_pages(op);
  Space space = workspace();
  append_to_ring(op, space);
}

// `spans` has how many each of the two caches gets.
void Encoder::attend_rows(const ops::Attend& op, const Cache& first_cache,
                          std::array<std::size_t, 2> spans, std::size_t first, std::size_t count,
                          Address memory) {
  const uint width = op.output.width / op.heads, all_spans = spans[0] + spans[1];
  const Rows results{memory, all_spans * (width + 2), width};
  const Rows biases{rows_from(results, count * op.heads).at, op.bias.extent, op.bias.extent};
  if (op.bias.extent > 0) {
    const uint curves = op.bias.mixtures.width / op.heads;
    assert(rows(op.bias.mixtures).stride == op.bias.mixtures.width);
    stream_.launch(kernel::weighted_sum, {tiles(biases.width, kThreads), count * op.heads},
                   {{numbers(op.bias.table)},
                    {rows_from(rows(op.bias.mixtures), first).at, curves, curves},
                    biases});
  }
  const ops::StepRow &earliest = frame_.rows[first], &latest = frame_.rows[first + count - 1];
  const uint block_rows = op.span_rows > 0 ? 0 : op.block_rows;
  const bool is_one_sequence = latest.earlier_rows == earliest.earlier_rows + count - 1;
  for (std::size_t which = 0; which < (op.compressed ? 2 : 1); ++which) {
    const Cache own = which == 0 ? first_cache : cache(*op.compressed);
    const Rows selected =
        which == 0 && op.compressed ? Rows{} : rows_from(rows(op.selected), first);
    const uint group = op.heads / own.heads;
    const uint tile_rows =
        is_one_sequence && selected.at == 0 ? std::max(kTileQueries / group, 1U) : 1;
    stream_.launch(kernel::attend,
                   {spans[which], own.heads * tiles(group, kTileQueries), tiles(count, tile_rows)},
                   {own, rows_from(rows(op.queries), first),
                    rows_from(results, 0, which * spans[0] * (width + 2)), biases,
                    tokens_from(first), selected.at, selected.stride, op.heads,
                    static_cast<uint>(count), tile_rows, which == 0 ? block_rows : 1, op.scale},
                   cache_type(op.slot));
  }
  const Rows sinks =
      op.row_sinks.empty() ? Rows{numbers(op.sinks)} : rows_from(rows(op.row_sinks), first);
  stream_.launch(kernel::merge_spans, {tiles(width, kThreads), count, op.heads},
                 {results, rows_from(rows(op.output), first), sinks, all_spans});
  stream_.pace(count * all_spans * kSpanPositions * (op.queries.width + op.output.width));
}

void Encoder::add(const ops::Attend& op) {
  Space space = workspace();
  const Cache first_cache =
      op.values.empty() ? cache(op.slot) : append_to_ring({op.slot, op.keys, op.values}, space);
  const bool has_span = std::ranges::any_of(frame_.rows, &ops::StepRow::later_in_span);
  const std::array<std::size_t, 2> spans{
      spans_of(frame_.slots[op.slot], most_positions(), op.compressed ? ops::Value{} : op.selected,
               op.block_rows + (has_span ? op.span_rows : 0)),
      op.compressed ? spans_of(frame_.slots[*op.compressed], most_positions(), op.selected, 1) : 0};
  std::size_t most = std::min(space.left_bytes() / attention_row_bytes(op, spans[0] + spans[1]),
                              kMostGroups / op.heads);
  if (most > kTileQueries) most -= most % kTileQueries;
  assert(most > 0);
  for (std::size_t first = 0; first < count_; first += most)
    attend_rows(op, first_cache, spans, first, std::min(most, count_ - first), space.take(0));
}

void Encoder::add(const ops::SelectKeys& op) {
  const uint ratio = frame_.slots[op.slot].ratio;
  const std::size_t held = most_positions() / ratio, keys = steady(held);
  const uint floats = score_floats(op, keys), block_keys = op.blocks ? op.blocks->block_keys : 0;
  const bool makes_blocks = op.blocks && op.blocks->is_made_here;
  const bool needs_scores = reference::needs_scores(op, held);
  const std::size_t most = residents_.workspace_bytes / sizeof(float) / floats;
  assert(most > 0);
  const Rows scores{residents_.workspace, floats, floats},
      block_scores = rows_from(scores, 0, keys);
  for (std::size_t first = 0; first < count_; first += most) {
    const std::size_t count = std::min(most, count_ - first);
    const auto from = [&](const ops::Value& value) { return rows_from(rows(value), first); };
    if (needs_scores) {
      stream_.launch(kernel::rate_keys, {tiles(keys, kThreads), count},
                     {cache(op.slot), from(op.queries), from(op.head_weights), scores,
                      makes_blocks ? Rows{} : from(op.candidates), tokens_from(first), block_keys},
                     cache_type(op.slot));
    }
    if (needs_scores && makes_blocks) {
      stream_.launch(kernel::rate_blocks, {tiles(tiles(keys, block_keys), kThreads), count},
                     {scores, block_scores, tokens_from(first), ratio, block_keys});
    }
    SelectTask task{scores, from(op.output), tokens_from(first),
                    ratio,  op.top_k,        op.selects_tokens ? ratio : 1};
    if (makes_blocks && op.blocks->is_selection) {
      task = {block_scores,      task.target, task.tokens, ratio,
              op.blocks->blocks, block_keys,  block_keys};
    } else if (needs_scores && makes_blocks) {
      stream_.launch(kernel::select_highest, {1, count},
                     {block_scores, from(op.candidates), task.tokens, ratio, op.blocks->blocks, 1,
                      block_keys, 1});
    }
    stream_.launch(kernel::select_highest, {1, count}, task);
    stream_.pace(count * keys * op.queries.width);
  }
}

void Encoder::add(const ops::Compress& op) {
  stream_.launch(
      kernel::compress, {tiles(op.output.width, kThreads)},
      {rows(op.values), rows(op.gates), rows(op.output), numbers(op.gate_biases), site_.table,
       static_cast<uint>(count_), op.ratio, residents_.slot_offsets[op.state]});
  write_states_through(op.state);
}

}  // namespace larder::kernels::gpu
