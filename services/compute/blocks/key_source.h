// Where attention finds its keys and values: views of the sequences' entries, and of one thread's
// scratch pages. None of them owns the memory.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/attention.h"
#include "services/compute/runtime/step.h"
#include "shared/store/sequence_layout.h"

namespace larder::compute {

// For each row: how many keys it sees, and then which, ascending, unless that is all of them.
struct Choices {
  const std::uint32_t* of(std::size_t row) const { return lists + row * stride; }

  const std::uint32_t* lists = nullptr;
  std::size_t stride = 0;
};

// A slot's entries, as a step's rows see them.
struct KeySource {
  // A row's own group counts once the row ends it.
  std::size_t held(std::size_t row) const { return (rows[row].position + 1) / place->ratio; }
  bool ends_group(std::size_t row) const { return (rows[row].position + 1) % place->ratio == 0; }

  std::size_t head_offset(std::size_t head) const {
    return (place->kind == families::Slot::Kind::kRing ? 0 : place->offset) +
           head * place->head_bytes;
  }

  // The entry that the row ends, for every head. Either pointer is null where the slot has no such
  // part.
  void store(std::size_t row, const float* keys, const float* values) const {
    const std::size_t entry = held(row) - 1;
    for (std::size_t head = 0; head < place->heads; ++head) {
      kernels::store_position(place->layout, keys + head * place->key_width,
                              values + head * place->value_width, place->index_of(entry),
                              rows[row].pages[place->page_of(entry)] + head_offset(head));
    }
  }

  const store::SlotPlace* place = nullptr;
  std::span<const StepRow> rows;
  Choices choices;
};

// Pages of one thread's, into which a span's keys are copied if they do not lie as kernels read
// them.
class Gathering {
 public:
  Gathering(const kernels::HeadLayout& layout, std::byte* bytes) : layout_(layout) {
    const std::size_t page_bytes = kernels::page_bytes(layout);
    for (std::size_t i = 0; i < pages_.size(); ++i) pages_[i] = bytes + i * page_bytes;
  }

  void copy(const KeySource& source, std::size_t row, std::size_t head, std::size_t entry,
            std::size_t to) const {
    const store::SlotPlace& place = *source.place;
    kernels::copy_position(
        place.layout, source.rows[row].pages[place.page_of(entry)] + source.head_offset(head),
        place.index_of(entry), layout_, pages_[to / kernels::kPageKeys], to % kernels::kPageKeys);
  }

  const std::byte* const* pages() const { return pages_.data(); }

 private:
  kernels::HeadLayout layout_;
  std::array<std::byte*, kernels::kSpanKeys / kernels::kPageKeys> pages_{};
};

}  // namespace larder::compute
