#include "services/compute/sequences/page_pool.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <ranges>
#include <stdexcept>

#include "services/compute/sequences/sequence_segment.h"
#include "shared/base/hash.h"

namespace larder::compute {
namespace {

using kernels::kPageKeys;
using store::kNoPage;
using store::PageEntry;
using store::PageId;

// As a time of last use, it makes what a dead process was using the last to go.
constexpr std::uint64_t kInUse = UINT64_MAX;

Tokens page_of(Tokens tokens, std::size_t page) {
  tokens = tokens.subspan(page * kPageKeys);
  return tokens.first(std::min(tokens.size(), kPageKeys));
}

Tokens tokens_of(const PageEntry& entry) { return {entry.tokens.data(), entry.count}; }

}  // namespace

PagePool::PagePool(const base::Instance& instance, const families::Model& model,
                   const store::ComputeGrant& grant, std::uint64_t checkpoint_identity,
                   std::uint32_t damage)
    : layout_(model, grant.kv_type),
      plan_hash_(families::hash(model.plan)),
      identity_(store::state_identity(model, grant.kv_type, checkpoint_identity, plan_hash_)),
      settings_identity_(
          base::Hash().add(checkpoint_identity).add(plan_hash_).add(grant.kv_type).value()),
      segment_(open_sequences(instance, layout_, grant, identity_, damage)),
      states_(segment_, layout_, grant),
      entries_(reinterpret_cast<PageEntry*>(&segment_.bytes()[sizeof(store::SequenceHeader)]),
               grant.sequence_pages),
      first_page_(segment_.bytes().data() + layout_.first_page_offset(grant)),
      stretch_memory_(segment_.bytes().subspan(layout_.stretch_offset(grant))),
      nodes_(grant.sequence_pages) {
  rebuild();
}

void PagePool::rebuild() {
  free_.reserve(total());
  for (PageId page = total(); page-- > 0;) {
    if (entries_[page].count == 0) {
      free_.push_back(page);
    } else {
      children(entries_[page].parent).push_back(nodes_[page]);
    }
  }
  std::vector<PageId> held;  // each after its parent
  for (const Node& root : roots_) held.push_back(id_of(root));
  for (std::size_t i = 0; i < held.size(); ++i) {
    for (const Node& child : children(held[i])) held.push_back(id_of(child));
  }
  std::ranges::reverse(held);
  std::ranges::stable_sort(held, {}, [&](PageId page) { return entries_[page].last_used.load(); });
  for (const PageId page : held) {
    if (entries_[page].last_used == kInUse) entries_[page].last_used = clock_ + 1;
    clock_ = entries_[page].last_used;
    idle_.push_back(nodes_[page]);
  }
  idle_count_ = held.size();
}

PagePool::Match PagePool::best_child(const base::Digest& salt, PageId parent, Tokens tokens,
                                     PageId except) {
  Match best;
  for (const Node& child : children(parent)) {
    const PageId page = id_of(child);
    if (entries_[page].salt != salt) continue;
    const std::size_t length =
        std::ranges::mismatch(tokens, tokens_of(entries_[page])).in1 - tokens.begin();
    if (length > best.length && page != except) best = {page, length};
    if (best.length == tokens.size()) break;
  }
  return best;
}

PagePool::Prefix PagePool::find_prefix(const base::Digest& salt, Tokens tokens) {
  std::vector<PageId> path;
  Match match = best_child(salt, kNoPage, page_of(tokens, 0));
  for (; match.length == kPageKeys;
       match = best_child(salt, match.page, page_of(tokens, path.size())))
    path.push_back(match.page);
  const std::size_t matched = path.size() * kPageKeys + match.length;
  const std::vector<StateId> found = states_.along(salt, path, tokens.first(matched));
  return {matched, found.empty() ? std::nullopt : std::optional(found.back())};
}

std::size_t PagePool::reusable(const base::Digest& salt, Tokens tokens) {
  const auto [matched, state] = find_prefix(salt, tokens);
  return states_.empty() ? matched : state ? states_.position_of(*state) : 0;
}

// Holds the latest state along the held part of `tokens`, and returns its position.
std::size_t PagePool::find_state(Sequence& sequence, Tokens tokens) {
  const auto [matched, state] = find_prefix(sequence.salt, tokens);
  const std::size_t position = state ? states_.position_of(*state) : 0;
  if (state) states_.hold(sequence.state.emplace(*state));
  sequence.branch = matched > position ? matched : 0;
  return position;
}

void PagePool::reclaim(Sequence& sequence, std::span<const PageId> pages) {
  assert(!sequence.is_open());
  for (const PageId page : pages) {
    if (entries_[page].count > 0) {
      hold(page);
    } else {
      nodes_[page].users = 1;
      entries_[page].last_used = kInUse;
    }
    sequence.pages.push_back(bytes_of(page));
  }
  std::erase_if(free_, [this](PageId page) { return nodes_[page].users > 0; });
  if (sequence.state) states_.hold(*sequence.state);
  for (const Sequence::PlannedState& planned : sequence.planned) states_.hold(planned.id);
}

bool PagePool::open(Sequence& sequence, Tokens tokens, std::size_t most_reused) {
  assert(!sequence.is_open() && sequence.committed == 0 && most_reused <= tokens.size());
  if (!states_.empty()) most_reused = find_state(sequence, tokens.first(most_reused));
  const Tokens wanted = tokens.first(most_reused);
  Match match = best_child(sequence.salt, kNoPage, page_of(wanted, 0));
  while (match.length == kPageKeys) {
    hold(match.page);
    sequence.pages.push_back(bytes_of(match.page));
    sequence.committed += kPageKeys;
    match = best_child(sequence.salt, match.page, page_of(wanted, sequence.pages.size()));
  }
  if (base::divide_up(tokens.size(), kPageKeys) > sequence.pages.size() + available()) {
    close(sequence);
    return false;
  }
  if (match.length > 0) continue_from(sequence, match);
  return grow(sequence, tokens.size());
}

// Appending to a page overwrites nothing committed. Any other use of a part needs a copy.
void PagePool::continue_from(Sequence& sequence, Match match) {
  PageId page = match.page;
  if (nodes_[page].users == 0 && entries_[page].count == match.length) {
    hold(page);
  } else {
    page = take();  // which may be the source itself, with its bytes as they were
    std::memmove(bytes_of(page), bytes_of(match.page), page_bytes());
  }
  sequence.pages.push_back(bytes_of(page));
  sequence.committed += match.length;
}

bool PagePool::grow(Sequence& sequence, std::size_t positions) {
  const std::size_t needed = base::divide_up(positions, kPageKeys);
  if (needed > sequence.pages.size() + available()) return false;
  if (spread_ && needed > sequence.pages.size() + 1) {
    spread_(std::min(needed - sequence.pages.size(), free_.size()),
            [this](std::size_t i) { populate(free_.rbegin()[i]); });
  }
  while (sequence.pages.size() < needed) sequence.pages.push_back(bytes_of(take()));
  return true;
}

const std::byte* PagePool::state_of(const Sequence& sequence) const {
  return sequence.state ? states_.bytes_of(*sequence.state) : nullptr;
}

void PagePool::keep_state(const Sequence& sequence) {
  if (sequence.state) states_.make_snapshot(*sequence.state);
}

std::byte* PagePool::plan_state(Sequence& sequence, std::size_t position, bool as_snapshot) {
  assert(position >
         (sequence.planned.empty() ? sequence.committed : sequence.planned.back().position));
  const std::optional<StateId> id = states_.take(as_snapshot);
  if (!id) return nullptr;
  sequence.planned.push_back({*id, position, sequence.planned.empty()});
  return states_.bytes_of(*id);
}

void PagePool::drop_planned_states(Sequence& sequence) {
  for (const Sequence::PlannedState& planned : sequence.planned) states_.release(planned.id);
  sequence.planned.clear();
}

void PagePool::commit_states(Sequence& sequence, Tokens tokens) {
  const auto later = std::ranges::upper_bound(sequence.planned, tokens.size(), {},
                                              &Sequence::PlannedState::position);
  for (const auto [id, position, is_first] : std::span(sequence.planned.begin(), later)) {
    const std::size_t full = position / kPageKeys;
    states_.commit(id, sequence.salt, full == 0 ? kNoPage : id_of(sequence.pages[full - 1]),
                   tokens.first(position));
    std::optional<StateId> left = std::exchange(sequence.state, id);
    if (left && states_.has_landed(*left) && (is_first || !states_.has_landed(id)))
      std::swap(left, sequence.previous);
    if (left) states_.leave_behind(*left);
  }
  sequence.planned.erase(sequence.planned.begin(), later);
}

void PagePool::commit(Sequence& sequence, Tokens tokens) {
  assert(tokens.size() >= sequence.committed && tokens.size() <= sequence.pages.size() * kPageKeys);
  for (std::size_t i = sequence.committed / kPageKeys; i * kPageKeys < tokens.size(); ++i) {
    const Tokens part = page_of(tokens, i);
    const PageId page = id_of(sequence.pages[i]);
    const PageId parent = i == 0 ? kNoPage : id_of(sequence.pages[i - 1]);
    assert(nodes_[page].users == 1 &&
           entries_[page].count < kPageKeys);  // only full ones are shared
    assert(parent == kNoPage || entries_[parent].count == kPageKeys);
    // Share an equal full page if there is one: of two, a search would find only one's children.
    const Match twin = part.size() == kPageKeys ? best_child(sequence.salt, parent, part) : Match{};
    if (twin.length == kPageKeys) {
      hold(twin.page);
      sequence.pages[i] = bytes_of(twin.page);
      discard(page);
      continue;
    }
    PageEntry& entry = entries_[page];
    if (entry.count == 0) {
      entry.salt = sequence.salt;
      entry.parent = parent;
      children(parent).push_front(nodes_[page]);
    }
    std::ranges::copy(part.subspan(entry.count), entry.tokens.begin() + entry.count);
    entry.count = part.size();
  }
  sequence.committed = tokens.size();
  commit_states(sequence, tokens);
}

void PagePool::close(Sequence& sequence) {
  if (sequence.state) states_.land(*sequence.state);
  drop_planned_states(sequence);
  if (const auto state = std::exchange(sequence.previous, std::nullopt))
    states_.leave_behind(*state);
  if (const auto state = std::exchange(sequence.state, std::nullopt)) states_.release(*state);
  for (const std::byte* bytes : sequence.pages | std::views::reverse) {
    const PageId page = id_of(bytes);
    assert(nodes_[page].users > 0);
    if (--nodes_[page].users > 0) continue;
    const Tokens tokens = tokens_of(entries_[page]);
    const bool adds_nothing =
        tokens.empty() ||
        (tokens.size() < kPageKeys &&
         best_child(sequence.salt, entries_[page].parent, tokens, page).length == tokens.size());
    if (adds_nothing) {
      discard(page);
    } else {
      make_idle(page);
    }
  }
  sequence.pages.clear();
  sequence.committed = 0;
}

Conversation PagePool::full_pages(const Sequence& sequence) const {
  const std::size_t full = sequence.committed / kPageKeys;
  return path_to(full == 0 ? kNoPage : id_of(sequence.pages[full - 1]));
}

std::vector<Conversation> PagePool::recent_conversations(std::size_t most) const {
  std::vector<Conversation> conversations;
  for (auto node = idle_.rbegin(); node != idle_.rend() && conversations.size() < most; ++node) {
    if (!node->children.empty()) continue;
    const PageEntry& leaf = entries_[id_of(*node)];
    conversations.push_back(path_to(leaf.count == kPageKeys ? id_of(*node) : leaf.parent));
  }
  std::ranges::reverse(conversations);
  return conversations;
}

Conversation PagePool::path_to(PageId page) const {
  Conversation path;
  if (page != kNoPage) path.salt = entries_[page].salt;
  std::vector<PageId> ids;
  for (; page != kNoPage; page = entries_[page].parent) {
    const auto& tokens = entries_[page].tokens;
    path.tokens.insert(path.tokens.end(), tokens.rbegin(), tokens.rend());
    ids.push_back(page);
    const Node& node = nodes_[page];
    path.pages.push_back(
        {bytes_of(page), &node.generation, node.generation, &node.settled_generation});
  }
  std::ranges::reverse(path.tokens);
  std::ranges::reverse(path.pages);
  std::ranges::reverse(ids);
  for (const StateId state : states_.along(path.salt, ids, path.tokens)) {
    const std::size_t position = states_.position_of(state);
    if (position % kPageKeys == 0)
      path.snapshots.push_back({position / kPageKeys, states_.view_of(state)});
  }
  return path;
}

void PagePool::populate(PageId page) const {
  segment_.populate(bytes_of(page) - segment_.bytes().data(), page_bytes());
}

PageId PagePool::take() {
  assert(available() > 0);
  if (free_.empty()) {
    const PageId oldest = id_of(idle_.front());
    if (save_ && entries_[oldest].count == kPageKeys &&
        nodes_[oldest].settled_generation != nodes_[oldest].generation) {
      save_(path_to(oldest));
    }
    idle_.pop_front();
    --idle_count_;
    discard(oldest);
  }
  const PageId page = free_.back();
  free_.pop_back();
  populate(page);
  assert(nodes_[page].users == 0);
  nodes_[page].users = 1;
  entries_[page].last_used = kInUse;
  return page;
}

void PagePool::hold(PageId page) {
  nodes_[page].settled_generation = LooseView::kUnsettled;  // it may gain a snapshot
  if (nodes_[page].users++ > 0) return;
  assert(nodes_[page].IdleHook::is_linked());
  nodes_[page].IdleHook::unlink();
  --idle_count_;
  entries_[page].last_used = kInUse;
}

void PagePool::make_idle(PageId page) {
  entries_[page].last_used = ++clock_;
  idle_.push_back(nodes_[page]);
  ++idle_count_;
}

void PagePool::discard(PageId page) {
  Node& node = nodes_[page];
  if (!node.children.empty()) throw std::logic_error("a page was freed before its children");
  states_.forget_after(page);
  entries_[page].count = 0;
  node.SiblingHook::unlink();
  node.users = 0;
  ++node.generation;
  // Or on Arm, a LooseView could see the next contents and still the old generation.
  std::atomic_thread_fence(std::memory_order_release);
  forget_copies(bytes_of(page));
  free_.push_back(page);
}

}  // namespace larder::compute
