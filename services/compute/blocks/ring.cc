#include "services/compute/blocks/ring.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace larder::compute {
namespace {

using kernels::kPageKeys;

constexpr std::size_t kSpanPages = kernels::kSpanKeys / kPageKeys;

// Where the pages lie in a state. They are numbered from the start of the sequence.
struct RingLayout {
  explicit RingLayout(const store::SlotPlace& slot)
      : window(slot.window), start(slot.offset), page_bytes(slot.page_bytes()) {}

  // Of the keys that a token at `position` sees.
  std::size_t first_page(std::size_t position) const {
    return (position - std::min(position, window - 1)) / kPageKeys;
  }
  std::size_t offset_of(std::size_t page) const {
    return start + page % store::ring_pages(window) * page_bytes;
  }

  std::size_t window;
  std::size_t start;
  std::size_t page_bytes;
};

}  // namespace

Ring::Ring(Workspace& workspace) : bytes_(workspace.plan.ring_bytes) {
  rows_.reserve(workspace.plan.rows);
  // The rows point into the pages' table, so it must never grow during a step.
  for (const store::SlotPlace& slot : workspace.slots) {
    if (slot.kind != families::Slot::Kind::kRing) continue;
    const std::size_t each = kSpanPages + store::ring_pages(slot.window) + 2;
    pages_.reserve(workspace.plan.rows / kPageKeys + workspace.store.grant().parallel * each);
  }
}

KeySource Ring::open(const Step& step, const store::SlotPlace& slot) {
  if (slot.kind != families::Slot::Kind::kRing) return {&slot, step.rows};
  const RingLayout ring(slot);
  pages_.clear();
  rows_ = step.rows;
  std::byte* next = bytes_.data();
  const auto add_page = [&] {
    return pages_.emplace_back(std::exchange(next, next + ring.page_bytes));
  };
  std::size_t table = 0;    // where the sequence's pages start
  std::size_t lowered = 0;  // in pages
  for (StepRow& row : rows_) {
    if (row.earlier_rows == 0) {
      const std::size_t first = ring.first_page(row.position);
      table = pages_.size();
      lowered = first - first % kSpanPages;
      pages_.resize(table + first - lowered);
      // Full pages are only read, so they stay where they are.
      const std::size_t last = row.position / kPageKeys;
      for (std::size_t page = first; page < last; ++page)
        pages_.push_back(const_cast<std::byte*>(row.state_before) + ring.offset_of(page));
      if (row.position % kPageKeys != 0)
        std::memcpy(add_page(), row.state_before + ring.offset_of(last), ring.page_bytes);
    }
    if (row.position % kPageKeys == 0) add_page();
    row.position -= lowered * kPageKeys;
    row.pages = &pages_[table];
  }
  return {&slot, rows_};
}

void Ring::close(const Step& step, const store::SlotPlace& slot) const {
  if (slot.kind != families::Slot::Kind::kRing) return;
  const RingLayout ring(slot);
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    if (rows_[i].state_after == nullptr) continue;
    const std::size_t end = step.rows[i].position + 1;
    const std::size_t lowered = (step.rows[i].position - rows_[i].position) / kPageKeys;
    for (std::size_t page = ring.first_page(end); page * kPageKeys < end; ++page) {
      std::memcpy(rows_[i].state_after + ring.offset_of(page), rows_[i].pages[page - lowered],
                  ring.page_bytes);
    }
  }
}

}  // namespace larder::compute
