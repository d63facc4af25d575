// Where a slot lies, in a page or in a state. An entry is in the page of its group's last token.
#pragma once

#include "kernels/attention.h"
#include "kernels/ops/parameters.h"

namespace larder::kernels::ops {

// A page has [kPageKeys][picks] of these in a slot of picks.
using StoredPick = std::uint16_t;

struct SlotPlace : Slot {
  SlotPlace(const Slot& slot, CacheType type)
      : Slot(slot),
        layout{type, key_width, value_width, (kPageKeys + ratio - 1) / ratio},
        head_bytes(kernels::page_bytes(layout)) {}

  bool is_shared() const { return key_width == 0; }  // its value serves as its key
  std::uint64_t page_bytes() const { return heads * head_bytes; }
  // Enough for a window's keys, wherever in a page it starts.
  std::uint64_t ring_pages() const { return (window + kPageKeys - 2) / kPageKeys + 1; }
  std::size_t page_of(std::size_t entry) const { return last_of(entry) / kPageKeys; }
  std::size_t index_of(std::size_t entry) const { return last_of(entry) % kPageKeys / ratio; }

  HeadLayout layout;  // as it is stored
  std::uint64_t head_bytes;
  std::uint64_t offset = 0;

 private:
  std::size_t last_of(std::size_t entry) const { return (entry + 1) * ratio - 1; }
};

}  // namespace larder::kernels::ops
