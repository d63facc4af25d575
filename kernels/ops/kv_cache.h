// The KV cache as a step's rows see it. Nothing here owns memory.
#pragma once

#include <array>

#include "kernels/ops/frame.h"

namespace larder::kernels::ops {

// One slot's entries, for each of the rows.
struct KvCache {
  // The entries that a row attends to. Where they are selected, these count places in the list.
  struct Seen {
    std::size_t spans() const { return (end + kSpanKeys - 1) / kSpanKeys - first / kSpanKeys; }
    std::size_t entry(std::size_t index) const { return list != nullptr ? list[index] : index; }

    std::size_t first, end;
    const std::uint32_t* list;
  };

  // A row's own group counts once the row ends it.
  std::size_t held(std::size_t row) const { return (rows[row].position + 1) / place->ratio; }
  Seen seen(std::size_t row) const {
    const std::size_t end = selected.data != nullptr ? *selected[row] : held(row);
    assert(end <= held(row));
    return {place->window > 0 && end > place->window ? end - place->window : 0,
            end + (sees_spans ? rows[row].later_in_span : 0),
            end < held(row) ? selected[row] + 1 : nullptr};
  }
  std::size_t head_offset(std::size_t head) const {
    return (place->kind == Slot::Kind::kRing ? 0 : place->offset) + head * place->head_bytes;
  }
  // Stores the entry that the row ends, if it ends one, for every head.
  void append(std::size_t row, std::span<const float> keys, std::span<const float> values) const;

  const SlotPlace* place = nullptr;
  std::span<const StepRow> rows;
  View<std::uint32_t> selected;
  bool sees_spans = false;  // whole: a window reaches no less far back for it
};

// Pages for one span, into which entries are copied if they do not lie as the kernels read them.
class Gathering {
 public:
  static std::size_t bytes(const HeadLayout& layout) { return kPages * page_bytes(layout); }

  Gathering(const HeadLayout& layout, std::span<std::byte> memory);

  void copy(const KvCache& cache, std::size_t row, std::size_t head, std::size_t entry,
            std::size_t to) const;
  const std::byte* const* pages() const { return pages_.data(); }

 private:
  static constexpr std::size_t kPages = kSpanKeys / kPageKeys;

  HeadLayout layout_;
  std::array<std::byte*, kPages> pages_{};
};

// A sliding window's keys are kept in the sequence's state. For one op they are laid out as pages
// again, with room for the step's own, so that attention reads them like any others.
class Ring {
 public:
  // For a step of so many rows and sequences at most. It is empty for a slot that is no ring.
  struct Space {
    Space(const SlotPlace& slot, std::size_t most_rows, std::size_t sequences, Carver& carver);

    std::span<std::byte> pages;
    std::span<std::byte*> page_table;
    std::span<StepRow> rows;
  };

  Ring(const SlotPlace& slot, std::span<const StepRow> rows, const Space& space);

  // Its positions are lowered by whole spans, which changes no result.
  KvCache cache() const { return {&slot_, lowered_}; }
  // Once the rows' keys are appended: fills in the states that follow them.
  void save() const;
  // After that: each row looks from its block's end, as far back as the block's first row does.
  void widen(std::size_t block_rows);

 private:
  // Of the keys that a token at `position` sees, counted from the start of the sequence.
  std::size_t first_page(std::size_t position) const;
  std::size_t offset_in_state(std::size_t page) const;

  SlotPlace slot_;
  std::span<const StepRow> rows_;
  std::span<StepRow> lowered_;
};

}  // namespace larder::kernels::ops
