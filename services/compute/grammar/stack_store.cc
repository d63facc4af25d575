#include "services/compute/grammar/stack_store.h"

#include <algorithm>

#include "shared/base/error.h"

namespace larder::compute {
namespace {

// Of the frames that two stacks have in common before they differ. Uniting them recurs that deep.
constexpr std::size_t kDeepestUnion = 4000;
constexpr std::size_t kMostUnions = 1 << 16;
constexpr std::size_t kBytesPerUnion = 48;

bool have_same_top(const Frame& a, const Frame& b) {
  return a.rule == b.rule && a.progress == b.progress && a.used == b.used;
}

}  // namespace

void fail_as_too_ambiguous() {
  base::fail("the grammar leaves too many readings of the answer open");
}

StackStore::StackStore() : nodes_(1), slots_(16) {}

std::size_t StackStore::bytes() const {
  return nodes_.capacity() * sizeof(Node) + slots_.size() * sizeof(Stacks) +
         unions_.size() * kBytesPerUnion;
}

Stacks& StackStore::slot_of(const Frame& top, Stacks rest) {
  std::uint64_t hash = 0;
  for (const std::uint32_t word : {top.rule, top.progress, top.used, top.below, rest})
    hash = (hash + word) * 0x9E3779B97F4A7C15;
  for (std::size_t at = hash >> 40;; ++at) {
    Stacks& slot = slots_[at & (slots_.size() - 1)];
    if (slot == kNoStacks || (nodes_[slot].top == top && nodes_[slot].rest == rest)) return slot;
  }
}

Stacks StackStore::intern(const Frame& top, Stacks rest) {
  Stacks& slot = slot_of(top, rest);
  if (slot != kNoStacks) return slot;
  if (size() == kMostNodes) fail_as_too_ambiguous();
  slot = size();
  nodes_.push_back({top, rest});
  if (2 * size() > slots_.size()) {
    slots_.assign(2 * slots_.size(), kNoStacks);
    for (Stacks node = 1; node < size(); ++node)
      slot_of(nodes_[node].top, nodes_[node].rest) = node;
  }
  return size() - 1;
}

Stacks StackStore::gather(std::vector<Frame>& frames, std::size_t depth) {
  std::ranges::sort(frames);
  Stacks list = kNoStacks;
  for (auto frame = frames.rbegin(); frame != frames.rend();) {
    Frame merged = *frame;
    for (++frame; frame != frames.rend() && have_same_top(*frame, merged); ++frame)
      merged.below = unite(frame->below, merged.below, depth);
    list = intern(merged, list);
  }
  return list;
}

Stacks StackStore::unite(Stacks first, Stacks second, std::size_t depth) {
  if (first == second) return first;
  const std::uint64_t pair = std::uint64_t{std::min(first, second)} << 32 | std::max(first, second);
  if (const auto known = unions_.find(pair); known != unions_.end()) return known->second;
  if (depth == kDeepestUnion || unions_.size() >= kMostUnions) fail_as_too_ambiguous();
  std::vector<Frame> frames;
  for (Stacks list : {first, second}) {
    for (; list != kNoStacks; list = nodes_[list].rest) frames.push_back(nodes_[list].top);
  }
  const Stacks both = gather(frames, depth + 1);
  if (depth == 0 && unions_.size() > kMostUnions / 4) unions_.clear();
  return unions_[pair] = both;
}

StackStore StackStore::extract(std::span<Stacks> kept) const {
  std::vector<bool> is_kept(size());
  for (const Stacks stacks : kept) is_kept[stacks] = true;
  for (Stacks id = size(); id-- > 1;) {
    const Node& node = nodes_[id];
    if (is_kept[id]) is_kept[node.top.used] = is_kept[node.top.below] = is_kept[node.rest] = true;
  }
  // The numbers keep their order, so each list stays sorted.
  StackStore store;
  std::vector<Stacks> renamed(size());
  for (Stacks id = 1; id < size(); ++id) {
    if (!is_kept[id]) continue;
    const auto [rule, progress, used, below] = nodes_[id].top;
    renamed[id] =
        store.intern({rule, progress, renamed[used], renamed[below]}, renamed[nodes_[id].rest]);
  }
  for (Stacks& stacks : kept) stacks = renamed[stacks];
  return store;
}

}  // namespace larder::compute
