// Where a KV cache's entries lie (kernels/kv_layout.h). `type` is a CacheType.

const uint kCacheF32 = 0;
const uint kCacheF16 = 1;
const uint kCacheQ8 = 2;
const uint kScaleChannels = 32;

LOADER(Token, load_token)
FUNCTION Token token_of(Address tokens, uint row) { return load_token(tokens + 56U * row); }

FUNCTION uint number_bytes(uint type) { return 4U >> type; }
FUNCTION uint scale_count(uint type, uint width) {
  return type == kCacheQ8 ? tiles_of(width, kScaleChannels) : 0U;
}
FUNCTION uint value_bytes(uint type, Cache cache) {
  return tiles_of(cache.value_width, 16U) * 16U * number_bytes(type);
}

// In bytes from a head's keys.
struct HeadParts {
  uint values;
  uint key_scales;
  uint value_scales;
  uint end;
};

FUNCTION HeadParts head_parts(uint type, Cache cache) {
  const uint positions = tiles_of(kPagePositions, cache.ratio);
  HeadParts parts;
  parts.values = positions * cache.key_width * number_bytes(type);
  parts.key_scales = parts.values + positions * value_bytes(type, cache);
  parts.value_scales = parts.key_scales + positions * scale_count(type, cache.key_width) * 4U;
  parts.end = parts.value_scales + positions * scale_count(type, cache.value_width) * 4U;
  return parts;
}

FUNCTION uint page_bytes(uint type, Cache cache) {
  return cache.heads * head_parts(type, cache).end;
}

FUNCTION Address ring_page_in(uint type, Cache cache, Address state, uint page) {
  const uint pages = (cache.window + kPagePositions - 2U) / kPagePositions + 1U;
  return state + cache.offset + page % pages * page_bytes(type, cache);
}

// A ring's full pages from before the step are read where they are, in the state.
FUNCTION Address page_of(uint type, Cache cache, Token token, uint page) {
  if (cache.ring == 0U) return load_address(token.pages + 8U * page) + cache.offset;
  const uint first = (token.position - token.earlier_rows) / kPagePositions;
  if (page < first) return ring_page_in(type, cache, token.state_before, page);
  return cache.ring + Address(token.ring_page + page - first) * page_bytes(type, cache);
}

// One entry's key or value. Its numbers, and its scales, lie `step` apart.
struct Vector {
  Address numbers;
  Address scales;
  uint step;
};

// Without `wants_key`, or where the value serves as the key, it is the value.
FUNCTION Vector vector_of(uint type, Cache cache, Token token, uint head, uint entry,
                          bool wants_key) {
  const HeadParts parts = head_parts(type, cache);
  const uint last = (entry + 1U) * cache.ratio - 1U;
  const uint index = last % kPagePositions / cache.ratio;
  const Address start = page_of(type, cache, token, last / kPagePositions) + head * parts.end;
  const bool is_key = wants_key && cache.key_width > 0U;
  Vector found;
  found.numbers = start + (is_key ? index * number_bytes(type)
                                  : parts.values + index * value_bytes(type, cache));
  found.scales =
      start + (is_key ? parts.key_scales + index * 4U
                      : parts.value_scales + index * scale_count(type, cache.value_width) * 4U);
  found.step = is_key ? kPagePositions : 1U;
  return found;
}

FUNCTION float channel_of(uint type, Vector stored, uint channel) {
  const Address at = stored.numbers + channel * stored.step * number_bytes(type);
  if (type == kCacheF32) return float_of(load_word(at));
  if (type == kCacheF16) return widen_half(load_half(at));
  return multiply(float(signed_byte(load_byte(at))),
                  float_at(stored.scales, channel / kScaleChannels * stored.step));
}
