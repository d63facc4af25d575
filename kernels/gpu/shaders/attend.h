// One span of one KV head, for a tile of the queries that share it. The queries and the scores stay
// in shared memory, so each key and value is read once for the tile. The variant is a CacheType.
//
// A thread takes two keys to score, then one lane of one query's softmax, and last a channel of the
// values. In that way every sum runs in the reference's order.

const uint kQueryChannels = 128;  // in shared memory at a time
const uint kKeysEach = kSpanPositions / kThreads;

// NOLINTBEGIN(*-global-variables)
SHARED float tile_queries[kQueryChannels * kTileQueries];
SHARED float tile_scores[kSpanPositions * kTileQueries];  // then weights, negative if not seen
SHARED Address value_numbers[kSpanPositions];
SHARED Address value_scales[kSpanPositions];
// NOLINTEND(*-global-variables)

// The entries that a row sees. Where they are selected, these count places in the list.
struct Seen {
  Address list;
  uint first;
  uint end;
};

FUNCTION Seen seen_by(AttendTask task, uint row) {
  const Token token = token_of(task.tokens, row);
  const uint ahead = task.block_rows > 1U ? task.block_rows - 1U - token.earlier_rows : 0U;
  const uint held = (token.position + ahead + 1U) / task.cache.ratio;
  const uint window =
      task.cache.window > 0U ? task.cache.window + larger(task.block_rows, 1U) - 1U : held;
  const Address selected = task.selected + Address(row) * task.selected_stride * 4U;
  Seen seen;
  seen.end = task.selected != 0U ? load_word(selected) : held;
  seen.first = seen.end - smaller(seen.end, window);
  seen.list = seen.end < held ? selected + 4U : Address(0U);
  if (task.block_rows == 0U) seen.end += token.later_in_span;
  return seen;
}

// Queries past the tile's end stand for its first.
struct Query {
  uint row;
  uint head;
  bool is_real;
};

FUNCTION uint tiles_of_group(AttendTask task) {
  return tiles_of(task.heads / task.cache.heads, kTileQueries);
}

FUNCTION Query query_of(AttendTask task, uint index) {
  const uint group = task.heads / task.cache.heads, tile_heads = smaller(group, kTileQueries);
  const uint first_in_group = GROUP_Y % tiles_of_group(task) * kTileQueries;
  Query query;
  query.row = GROUP_Z * task.tile_rows;
  query.head = GROUP_Y / tiles_of_group(task) * group + first_in_group;
  query.is_real = index / tile_heads < task.tile_rows &&
                  query.row + index / tile_heads < task.rows &&
                  first_in_group + index % tile_heads < group;
  if (query.is_real) {
    query.row += index / tile_heads;
    query.head += index % tile_heads;
  }
  return query;
}

FUNCTION Address result_of(AttendTask task, Query query) {
  return place_of(task.spans, query.row * task.heads + query.head,
                  GROUP_X * (task.spans.width + 2U));
}

// Keys outside [first, end) repeat the nearest one inside.
FUNCTION void score_keys(uint type, AttendTask task, Address list, uint first, uint end) {
  const Token token = token_of(task.tokens, GROUP_Z * task.tile_rows);
  const uint kv_head = GROUP_Y / tiles_of_group(task), width = task.queries.width / task.heads;
  Vector keys[kKeysEach];
  float dots[kKeysEach * kTileQueries];
  UNROLL
  for (uint k = 0U; k < kKeysEach; ++k) {
    const uint key = k * kThreads + THREAD;
    uint entry = smaller(larger(first - first % kSpanPositions + key, first), end - 1U);
    if (list != 0U) entry = word_at(list, entry);
    keys[k] = vector_of(type, task.cache, token, kv_head, entry, true);
    const Vector value = vector_of(type, task.cache, token, kv_head, entry, false);
    value_numbers[key] = value.numbers;
    value_scales[key] = value.scales;
  }
  UNROLL
  for (uint i = 0U; i < kKeysEach * kTileQueries; ++i) dots[i] = 0.0F;

  const Query own = query_of(task, THREAD % kTileQueries);
  for (uint start = 0U; start < width; start += kQueryChannels) {
    const uint count = smaller(kQueryChannels, width - start);
    barrier();
    for (uint i = THREAD; i < count * kTileQueries; i += kThreads)
      tile_queries[i] = get(task.queries, own.row, own.head * width + start + i / kTileQueries);
    barrier();
    for (uint i = 0U; i < count; i += kLoadsAhead) {
      float channels[kLoadsAhead * kKeysEach];
      UNROLL
      for (uint j = 0U; j < kLoadsAhead * kKeysEach; ++j)
        channels[j] =
            channel_of(type, keys[j % kKeysEach], start + smaller(i + j / kKeysEach, count - 1U));
      UNROLL
      for (uint j = 0U; j < kLoadsAhead; ++j) {
        if (i + j >= count) continue;
        UNROLL
        for (uint q = 0U; q < kTileQueries; ++q) {
          const float query = tile_queries[(i + j) * kTileQueries + q];
          UNROLL
          for (uint k = 0U; k < kKeysEach; ++k)
            dots[k * kTileQueries + q] =
                fused(query, channels[j * kKeysEach + k], dots[k * kTileQueries + q]);
        }
      }
    }
  }
  UNROLL
  for (uint i = 0U; i < kKeysEach * kTileQueries; ++i)
    tile_scores[(i / kTileQueries * kThreads + THREAD) * kTileQueries + i % kTileQueries] = dots[i];
}

// `start` is the span's first entry.
FUNCTION void weigh_keys(AttendTask task, uint start) {
  const uint index = THREAD / kLanes;
  const Query query = query_of(task, index);
  const Seen seen = seen_by(task, query.row);
  uint top = 0U;
  for (uint key = THREAD % kLanes; key < kSpanPositions; key += kLanes) {
    if (start + key < seen.first || start + key >= seen.end) continue;
    const uint distance = seen.end - 1U - start - key;
    float score = multiply(tile_scores[key * kTileQueries + index], task.scale);
    if (distance < task.biases.width)
      score = add(score, get(task.biases, query.row * task.heads + query.head, distance));
    tile_scores[key * kTileQueries + index] = score;
    top = larger(top, rank_for_largest(score));
  }
  const float largest = ranked(largest_of_lanes(top, kLanes));
  float sum = 0.0F;
  for (uint key = THREAD % kLanes; key < kSpanPositions; key += kLanes) {
    float weight = -1.0F;
    if (start + key >= seen.first && start + key < seen.end) {
      weight = exponential(subtract(tile_scores[key * kTileQueries + index], largest));
      sum = add(sum, weight);
    }
    tile_scores[key * kTileQueries + index] = weight;
  }
  sum = sum_lanes(sum);
  if (!query.is_real || THREAD % kLanes != 0U) return;
  set_float(result_of(task, query), task.spans.width, largest);
  set_float(result_of(task, query), task.spans.width + 1U, sum);
}

// `first` and `end` are within the span, and no query has seen a key outside them.
FUNCTION void sum_values(uint type, AttendTask task, uint first, uint end) {
  for (uint channel = THREAD; channel < task.spans.width; channel += kThreads) {
    float sums[kTileQueries];
    UNROLL
    for (uint q = 0U; q < kTileQueries; ++q) sums[q] = 0.0F;
    for (uint key = first - first % kLoadsAhead; key < end; key += kLoadsAhead) {
      float values[kLoadsAhead];
      UNROLL
      for (uint j = 0U; j < kLoadsAhead; ++j) {
        Vector stored;
        stored.numbers = value_numbers[key + j];
        stored.scales = value_scales[key + j];
        stored.step = 1U;
        values[j] = channel_of(type, stored, channel);
      }
      UNROLL
      for (uint j = 0U; j < kLoadsAhead; ++j) {
        UNROLL
        for (uint q = 0U; q < kTileQueries; ++q) {
          const float weight = tile_scores[(key + j) * kTileQueries + q];
          const float sum = fused(weight, values[j], sums[q]);
          sums[q] = bits_of(weight) == bits_of(-1.0F) ? sums[q] : sum;
        }
      }
    }
    UNROLL
    for (uint q = 0U; q < kTileQueries; ++q) {
      const Query query = query_of(task, q);
      if (query.is_real) set_float(result_of(task, query), channel, sums[q]);
    }
  }
}

KERNEL(attend, AttendTask) {
  const uint first_row = GROUP_Z * task.tile_rows;
  const Seen earliest = seen_by(task, first_row);
  const Seen latest = seen_by(task, smaller(first_row + task.tile_rows, task.rows) - 1U);
  const uint start = (earliest.first / kSpanPositions + GROUP_X) * kSpanPositions;
  const uint first = larger(earliest.first, start),
             end = smaller(latest.end, start + kSpanPositions);
  if (first >= end) {
    const Query query = query_of(task, THREAD);
    if (query.is_real) set_float(result_of(task, query), task.spans.width + 1U, 0.0F);
    return;
  }
  score_keys(kVariant, task, earliest.list, first, end);
  barrier();
  weigh_keys(task, start);
  barrier();
  sum_values(kVariant, task, first - start, end - start);
}
