#include "services/compute/sequences/sequence_segment.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "shared/base/log.h"

namespace larder::compute {
namespace {

// Of pages. Every stream waits for the copy, and a successor has only so long.
constexpr std::uint64_t kMostCarriedBytes = 16 * base::kGiB;

struct SequenceView {
  SequenceView(const store::Segment& whole, const store::SequenceLayout& layout)
      : segment(whole),
        header(*reinterpret_cast<store::SequenceHeader*>(whole.bytes().data())),
        pages(reinterpret_cast<store::PageEntry*>(&header + 1), header.pages),
        states(reinterpret_cast<store::StateEntry*>(pages.data() + pages.size()), header.states) {
    const store::ComputeGrant grant{.sequence_pages = static_cast<std::uint32_t>(header.pages),
                                    .states = static_cast<std::uint32_t>(header.states)};
    first_page = layout.first_page_offset(grant);
    first_state = layout.first_state_offset(grant);
  }

  const store::Segment& segment;
  store::SequenceHeader& header;
  std::span<store::PageEntry> pages;
  std::span<store::StateEntry> states;
  std::uint64_t first_page, first_state;
};

template <typename Entry>
std::vector<std::uint32_t> latest_first(std::span<Entry> entries) {
  std::vector<std::uint32_t> ids(entries.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, std::greater(),
                           [&](std::uint32_t id) { return entries[id].last_used.load(); });
  return ids;
}

// For each page, its number in a segment with room for so many, or kNoPage. They keep their order.
std::vector<store::PageId> choose_pages(std::span<store::PageEntry> pages, std::size_t room) {
  std::vector<store::PageId> numbers(pages.size(), store::kNoPage), path;
  for (store::PageId page : latest_first(pages)) {
    if (pages[page].count == 0) continue;
    for (path.clear(); page != store::kNoPage && numbers[page] == store::kNoPage;
         page = pages[page].parent)
      path.push_back(page);
    for (; !path.empty() && room > 0; path.pop_back(), --room) numbers[path.back()] = 0;
    if (room == 0) break;
  }
  for (store::PageId next = 0; store::PageId & number : numbers) {
    if (number != store::kNoPage) number = next++;
  }
  return numbers;
}

// The old one gives its memory back as it is read, from its start, so the two never take much more
// than one.
void carry_over(const SequenceView& from, const SequenceView& to,
                const store::SequenceLayout& layout) {
  const std::vector<store::PageId> numbers = choose_pages(
      from.pages, std::min<std::uint64_t>(to.pages.size(), kMostCarriedBytes / layout.page_bytes));
  std::uint64_t released = base::round_up(from.first_page, store::kHugePageBytes);
  const auto move = [&](auto& entry, auto& copy, std::uint64_t source, std::uint64_t target,
                        std::uint64_t bytes) {
    std::memcpy(static_cast<void*>(&copy), &entry, sizeof copy);
    if (copy.parent != store::kNoPage) copy.parent = numbers[copy.parent];
    from.segment.release(released, source);
    released = std::max(released, source - source % store::kHugePageBytes);
    to.segment.populate(target, bytes);
    std::memcpy(&to.segment.bytes()[target], &from.segment.bytes()[source], bytes);
  };
  for (store::PageId page = 0; page < numbers.size(); ++page) {
    if (numbers[page] == store::kNoPage) continue;
    move(from.pages[page], to.pages[numbers[page]], from.first_page + page * layout.page_bytes,
         to.first_page + numbers[page] * layout.page_bytes, layout.page_bytes);
  }
  std::vector<std::uint32_t> states = latest_first(from.states);
  std::erase_if(states, [&](std::uint32_t id) {
    const store::StateEntry& state = from.states[id];
    return state.position == 0 ||
           (state.parent != store::kNoPage && numbers[state.parent] == store::kNoPage);
  });
  states.resize(std::min(states.size(), to.states.size()));
  std::ranges::sort(states);
  for (std::size_t i = 0; i < states.size(); ++i) {
    move(from.states[states[i]], to.states[i], from.first_state + states[i] * layout.state_bytes,
         to.first_state + i * layout.state_bytes, layout.state_bytes);
  }
}

}  // namespace

store::Segment open_sequences(const base::Instance& instance, const store::SequenceLayout& layout,
                              const store::ComputeGrant& grant, std::uint64_t identity,
                              std::uint32_t damage) {
  std::optional<store::Segment> old =
      store::Segment::attach(instance, store::SegmentKind::kSequences);
  bool is_usable = false;
  if (old) {
    auto& header = *reinterpret_cast<store::SequenceHeader*>(old->bytes().data());
    is_usable = header.layout_version == store::kSequenceLayoutVersion &&
                header.identity == identity && header.damage == damage;
    if (is_usable && header.pages == grant.sequence_pages && header.states == grant.states &&
        old->bytes().size() == base::round_up(layout.segment_bytes(grant), store::kHugePageBytes)) {
      return std::move(*old);
    }
    base::log_line(
        base::LogLevel::kInfo,
        (is_usable ? "moving the KV cache to a segment of another size"
                   : "dropping the KV cache, which is of other weights, settings or numerics"));
    header.layout_version = 0;
    store::Segment::remove(instance, store::SegmentKind::kSequences);
  }
  auto segment =
      store::Segment::create(instance, store::SegmentKind::kSequences, layout.segment_bytes(grant));
  segment.populate(0, layout.first_page_offset(grant));
  auto& header = *reinterpret_cast<store::SequenceHeader*>(segment.bytes().data());
  header.identity = identity;
  header.damage = damage;
  header.pages = grant.sequence_pages;
  header.states = grant.states;
  if (is_usable) carry_over({*old, layout}, {segment, layout}, layout);
  if (old) old->release(0, old->bytes().size());  // others may still have it mapped
  header.layout_version = store::kSequenceLayoutVersion;
  return segment;
}

}  // namespace larder::compute
