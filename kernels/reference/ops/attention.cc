#include <algorithm>

#include "kernels/reference/math.h"
#include "kernels/reference/ops.h"

namespace larder::kernels::reference {
namespace {

// Appends the step's entries to a ring, and hands it to use().
template <typename Use>
void with_ring(const ops::AppendKv& op, const ops::Frame& frame, const Use& use) {
  const auto carve = [&](ops::Carver& carver) {
    return ops::Ring::Space(frame.slots[op.slot], frame.rows.size(), frame.rows.size(), carver);
  };
  ops::Carver counter;
  carve(counter);
  std::vector<std::byte> memory(counter.used_bytes());
  ops::Carver carver(memory);
  ops::Ring ring(frame.slots[op.slot], frame.rows, carve(carver));
  for (std::size_t row = 0; row < frame.rows.size(); ++row)
    ring.cache().append(row, frame.row(op.keys, row), frame.row(op.values, row));
  ring.save();
  use(ring);
}

// Spans are merged in ascending order, one cache after the other.
void attend_one_head(const ops::Attend& op, const ops::Frame& frame,
                     std::span<const ops::KvCache> caches, std::size_t row, std::uint32_t head) {
  const HeadLayout layout = op.read_layout(caches.front().place->layout.type);
  std::vector<std::byte> pages(ops::Gathering::bytes(layout));
  const ops::Gathering gathering(layout, pages);
  std::vector<float> merged, next(span_result_floats(layout.value_width)), biases(kSpanKeys);
  for (const ops::KvCache& cache : caches) {
    const ops::KvCache::Seen seen = cache.seen(row);
    for (std::size_t start = seen.first / kSpanKeys * kSpanKeys; start < seen.end;
         start += kSpanKeys) {
      Span span{.layout = layout,
                .pages = gathering.pages(),
                .first = std::max(seen.first, start) - start,
                .end = std::min(seen.end - start, kSpanKeys),
                .queries = frame.view(op.queries.part(head, op.heads))[row],
                .heads = 1,
                .scale = op.scale};
      for (std::size_t i = span.first; i < span.end; ++i)
        gathering.copy(cache, row, head / (op.heads / cache.place->heads), seen.entry(start + i),
                       i);
      add_biases(op, frame, row, head, seen.end - start - span.end, biases.data(), span);
      frame.kernels.attend(span, next.data());
      if (merged.empty()) {
        merged = next;
      } else {
        merge_span(merged.data(), next.data(), layout.value_width);
      }
    }
  }
  add_sink(op, frame, row, head, merged.data());
  finish_spans(merged.data(), layout.value_width, frame.view(op.output.part(head, op.heads))[row]);
}

void attend_to(const ops::Attend& op, const ops::Frame& frame, const ops::KvCache& first) {
  std::vector caches{first};
  if (op.compressed) caches.push_back({&frame.slots[*op.compressed], frame.rows});
  caches.back().selected = frame.view<std::uint32_t>(op.selected);
  for (std::size_t row = 0; row < frame.rows.size(); ++row) {
    for (std::uint32_t head = 0; head < op.heads; ++head)
      attend_one_head(op, frame, caches, row, head);
  }
}

}  // namespace

void define(const ops::RopeTable& op, const ops::Frame& frame, std::size_t row) {
  const std::uint32_t position = frame.rows[row].position / op.ratio * op.ratio;
  const std::size_t pairs = op.rope->frequencies.size();
  const std::span table = frame.row(op.output, row);
  assert(table.size() == 2 * pairs);
  const ops::AxesList* list = op.rope->axes.empty() ? nullptr : frame.rows[row].axes;
  for (std::size_t i = 0; i < pairs; ++i) {
    const std::uint32_t place = list != nullptr ? list->at(position)[op.rope->axes[i]] : position;
    // Rounded to a float, as it was when the model was trained.
    const float angle = static_cast<float>(place) * op.rope->frequencies[i];
    const math::SinCos both = math::sin_cos(angle);
    table[i] = static_cast<float>(both.cos) * op.rope->amplitude;
    table[pairs + i] = static_cast<float>(both.sin) * op.rope->amplitude;
  }
}

void define(const ops::Rotate& op, const ops::Frame& frame, std::size_t row) {
  const std::size_t pairs = op.table.width / 2, head_width = op.values.width / op.heads;
  assert(op.first + 2 * pairs <= head_width);
  const float *cos = frame.view(op.table)[row], *sin = cos + pairs;
  const float direction = op.inverse ? -1 : 1;
  const bool half = op.pairing == ops::RopePairing::kHalf;
  const std::size_t stride = half ? 1 : 2, gap = half ? pairs : 1;
  float* head = frame.view(op.values)[row] + op.first;
  for (std::size_t at = 0; at < op.values.width; at += head_width) {
    for (std::size_t i = 0; i < pairs; ++i) {
      const float x = head[at + i * stride], y = head[at + i * stride + gap];
      head[at + i * stride] = x * cos[i] - y * (direction * sin[i]);
      head[at + i * stride + gap] = y * cos[i] + x * (direction * sin[i]);
    }
  }
}

void define(const ops::AppendKv& op, const ops::Frame& frame, std::size_t row) {
  assert(frame.slots[op.slot].kind == ops::Slot::Kind::kPages);
  const ops::KvCache cache{&frame.slots[op.slot], frame.rows};
  cache.append(row, frame.row(op.keys, row), frame.row(op.values, row));
}

void define_step(const ops::AppendKv& op, const ops::Frame& frame) {
  with_ring(op, frame, [](const ops::Ring&) {});
}

void define_step(const ops::Attend& op, const ops::Frame& frame) {
  if (op.values.empty())
    return attend_to(op, frame, {&frame.slots[op.slot], frame.rows, {}, op.span_rows > 0});
  with_ring({op.slot, op.keys, op.values}, frame, [&](ops::Ring& ring) {
    ring.widen(op.block_rows);
    attend_to(op, frame, ring.cache());
  });
}

void add_sink(const ops::Attend& op, const ops::Frame& frame, std::size_t row, std::size_t head,
              float* merged) {
  const float* sinks =
      op.row_sinks.empty() ? frame.numbers(op.sinks) : frame.view(op.row_sinks)[row];
  if (sinks != nullptr) merge_sink(merged, sinks[head], op.output.width / op.heads);
}

void add_biases(const ops::Attend& op, const ops::Frame& frame, std::size_t row,
                std::size_t first_head, std::size_t distance, float* room, Span& span) {
  const std::size_t curves = op.bias.mixtures.width / op.heads, extent = op.bias.extent;
  if (distance >= extent) return;
  span.biases = room;
  span.biased = std::min(span.end - span.first, extent - distance);
  const float* table = frame.numbers(op.bias.table) + distance;
  const float* mixture = frame.view(op.bias.mixtures)[row] + first_head * curves;
  for (std::size_t head = 0; head < span.heads; ++head, room += kSpanKeys) {
    std::fill_n(room, span.biased, 0.0F);
    for (std::size_t i = 0; i < curves; ++i)
      frame.kernels.add_scaled(room, table + i * extent, *mixture++, span.biased);
  }
}

}  // namespace larder::kernels::reference
