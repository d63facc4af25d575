// A step's rows as kernels read them.
#pragma once

#include <vector>

#include "kernels/gpu/device.h"
#include "kernels/ops/frame.h"

namespace larder::kernels::gpu {

// Calls visit(rows) for each sequence's.
template <typename Visit>
void each_sequence(std::span<const ops::StepRow> rows, Visit visit) {
  for (std::size_t first = 0, end = 1; end <= rows.size(); ++end) {
    if (end < rows.size() && rows[end].earlier_rows > 0 && rows[end].pages == rows[first].pages)
      continue;
    visit(rows.subspan(first, end - first));
    first = end;
  }
}

inline std::span<std::byte* const> pages_of(std::span<const ops::StepRow> sequence) {
  const ops::StepRow& last = sequence.back();
  return {last.pages, last.pages != nullptr ? last.position / kPageKeys + 1 : 0};
}

struct TokenTables {
  // So that one sequence's new page seldom moves the next one's list.
  static constexpr std::size_t kListUnit = 64;

  static std::size_t most_pages(std::size_t sequences, std::size_t context) {
    return sequences * aligned(context / kPageKeys + 2, kListUnit);
  }

  // copy_of(pointer) is the device's copy of a page or a state, or zero. `pages` will lie at
  // `table`.
  template <typename CopyOf>
  void list(std::span<const ops::StepRow> rows, Address table, CopyOf copy_of) {
    tokens.clear();
    pages.clear();
    uint ring_page = 0;
    each_sequence(rows, [&](std::span<const ops::StepRow> own) {
      const Address list = table + pages.size() * sizeof(Address);
      for (const std::byte* page : pages_of(own)) pages.push_back(copy_of(page));
      pages.resize(aligned(pages.size(), kListUnit));
      for (const ops::StepRow& row : own) {
        tokens.push_back({list, copy_of(row.state_before), copy_of(row.state_after), row.position,
                          row.earlier_rows, ring_page, row.wants_logits ? 1U : 0U, row.dials.top_k,
                          row.dials.top_p, row.later_in_span});
      }
      ring_page += own.back().position / kPageKeys - own.front().position / kPageKeys + 1;
    });
  }

  std::vector<Token> tokens;
  std::vector<Address> pages;
};

}  // namespace larder::kernels::gpu
