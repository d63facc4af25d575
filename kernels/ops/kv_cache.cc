#include "kernels/ops/kv_cache.h"

#include <algorithm>
#include <cstring>

namespace larder::kernels::ops {
namespace {

constexpr std::size_t kSpanPages = kSpanKeys / kPageKeys;

}  // namespace

void KvCache::append(std::size_t row, std::span<const float> keys,
                     std::span<const float> values) const {
  assert(keys.size() == place->heads * place->key_width);
  assert(values.size() == place->heads * place->value_width);
  if ((rows[row].position + 1) % place->ratio != 0) return;
  const std::size_t entry = held(row) - 1;
  for (std::size_t head = 0; head < place->heads; ++head) {
    store_position(place->layout, keys.data() + head * place->key_width,
                   values.data() + head * place->value_width, place->index_of(entry),
                   rows[row].pages[place->page_of(entry)] + head_offset(head));
  }
}

Gathering::Gathering(const HeadLayout& layout, std::span<std::byte> memory) : layout_(layout) {
  const std::size_t each = page_bytes(layout);
  assert(memory.size() >= kPages * each);
  for (std::size_t i = 0; i < kPages; ++i) pages_[i] = memory.data() + i * each;
}

void Gathering::copy(const KvCache& cache, std::size_t row, std::size_t head, std::size_t entry,
                     std::size_t to) const {
  const SlotPlace& place = *cache.place;
  copy_position(place.layout, cache.rows[row].pages[place.page_of(entry)] + cache.head_offset(head),
                place.index_of(entry), layout_, pages_[to / kPageKeys], to % kPageKeys);
}

Ring::Space::Space(const SlotPlace& slot, std::size_t most_rows, std::size_t sequences,
                   Carver& carver) {
  if (slot.kind != Slot::Kind::kRing) return;
  const std::size_t new_pages = most_rows / kPageKeys + 2 * sequences;
  pages = carver.take<std::byte>(new_pages * slot.page_bytes());
  page_table = carver.take<std::byte*>(new_pages + sequences * (kSpanPages + slot.ring_pages()));
  rows = carver.take<StepRow>(most_rows);
}

Ring::Ring(const SlotPlace& slot, std::span<const StepRow> rows, const Space& space)
    : slot_(slot), rows_(rows), lowered_(space.rows.data(), rows.size()) {
  assert(slot.kind == Slot::Kind::kRing && rows.size() <= space.rows.size());
  std::size_t listed = 0, used_bytes = 0;
  const auto list = [&](std::byte* page) {
    assert(listed < space.page_table.size());
    return space.page_table[listed++] = page;
  };
  const auto add_page = [&] {
    used_bytes += slot.page_bytes();
    assert(used_bytes <= space.pages.size());
    return list(space.pages.data() + used_bytes - slot.page_bytes());
  };
  std::ranges::copy(rows, lowered_.begin());
  std::size_t table = 0;    // where the sequence's pages start
  std::size_t skipped = 0;  // pages, by which its positions are lowered
  for (StepRow& row : lowered_) {
    if (row.earlier_rows == 0) {
      const std::size_t first = first_page(row.position), last = row.position / kPageKeys;
      table = listed;
      skipped = first - first % kSpanPages;
      listed += first - skipped;
      // Full pages are only read, so they stay where they are.
      for (std::size_t page = first; page < last; ++page)
        list(const_cast<std::byte*>(row.state_before) + offset_in_state(page));
      if (row.position % kPageKeys != 0)
        std::memcpy(add_page(), row.state_before + offset_in_state(last), slot.page_bytes());
    }
    // Cleared, since a state may be saved to disk, and the workspace has held others' numbers.
    if (row.position % kPageKeys == 0) std::memset(add_page(), 0, slot.page_bytes());
    row.position -= skipped * kPageKeys;
    row.pages = &space.page_table[table];
  }
}

std::size_t Ring::first_page(std::size_t position) const {
  return (position - std::min<std::size_t>(position, slot_.window - 1)) / kPageKeys;
}

std::size_t Ring::offset_in_state(std::size_t page) const {
  return slot_.offset + page % slot_.ring_pages() * slot_.page_bytes();
}

void Ring::save() const {
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    if (rows_[i].state_after == nullptr) continue;
    const std::size_t end = rows_[i].position + 1;
    const std::size_t skipped = (rows_[i].position - lowered_[i].position) / kPageKeys;
    for (std::size_t page = first_page(end); page * kPageKeys < end; ++page) {
      std::memcpy(rows_[i].state_after + offset_in_state(page), lowered_[i].pages[page - skipped],
                  slot_.page_bytes());
    }
  }
}

void Ring::widen(std::size_t block_rows) {
  if (block_rows == 1) return;
  slot_.window += block_rows - 1;
  for (StepRow& row : lowered_) row.position += block_rows - 1 - row.earlier_rows;
}

}  // namespace larder::kernels::ops
