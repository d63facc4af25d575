#include "services/compute/sequences/state_pool.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace larder::compute {
namespace {

using kernels::kPageKeys;
using store::StateEntry;

// A state may be a hundred megabytes, which is too much to bring back from a GPU for each token. A
// successor recomputes up to so many.
constexpr std::size_t kLandEvery = 64;

Tokens after_full_pages(Tokens tokens) { return tokens.last(tokens.size() % kPageKeys); }

}  // namespace

StatePool::StatePool(const store::Segment& segment, const store::SequenceLayout& layout,
                     const store::ComputeGrant& grant)
    : segment_(segment),
      entries_(
          reinterpret_cast<StateEntry*>(segment.bytes().data() + sizeof(store::SequenceHeader) +
                                        grant.sequence_pages * sizeof(store::PageEntry)),
          grant.states),
      first_(segment.bytes().data() + layout.first_state_offset(grant)),
      state_bytes_(layout.state_bytes),
      snapshot_room_(grant.states - std::min(grant.states, store::kStatesEach * grant.sequences() +
                                                               grant.draft_rows)),
      uses_(grant.states) {
  for (const StateEntry& entry : entries_)
    clock_ = std::max<std::uint64_t>(clock_, entry.last_used);
}

std::vector<StateId> StatePool::along(const base::Digest& salt, std::span<const store::PageId> path,
                                      Tokens tokens) const {
  std::vector<StateId> found;
  for (StateId id = 0; id < entries_.size(); ++id) {
    const StateEntry& entry = entries_[id];
    const std::size_t position = entry.position, pages = position / kPageKeys;
    if (position == 0 || position > tokens.size() || entry.salt != salt ||
        entry.parent != (pages == 0 ? store::kNoPage : path[pages - 1]))
      continue;
    const Tokens tail = after_full_pages(tokens.first(position));
    if (std::equal(tail.begin(), tail.end(), entry.tokens.begin())) found.push_back(id);
  }
  std::ranges::sort(found, {}, [this](StateId id) { return position_of(id); });
  return found;
}

std::optional<StateId> StatePool::take(bool as_snapshot) {
  std::optional<StateId> oldest;
  std::size_t unwritten_snapshots = 0;
  for (StateId id = 0; id < entries_.size(); ++id) {
    const StateEntry& entry = entries_[id];
    if (uses_[id].users > 0) {
      unwritten_snapshots += entry.position == 0 && entry.is_snapshot ? 1 : 0;
    } else if (!oldest || entry.last_used < entries_[*oldest].last_used) {
      oldest = id;
    }
  }
  if (as_snapshot && unwritten_snapshots == snapshot_room_) return std::nullopt;
  assert(oldest);  // the grant has kStatesEach for each request that may run
  clear(*oldest);
  entries_[*oldest].is_snapshot = as_snapshot;
  uses_[*oldest].users = 1;
  segment_.populate(bytes_of(*oldest) - segment_.bytes().data(), state_bytes_);
  return oldest;
}

void StatePool::commit(StateId id, const base::Digest& salt, store::PageId parent, Tokens tokens) {
  StateEntry& entry = entries_[id];
  assert(uses_[id].users == 1 && entry.position == 0);  // a committed state is never written
  entry.salt = salt;
  entry.parent = parent;
  std::ranges::copy(after_full_pages(tokens), entry.tokens.begin());
  entry.last_used = ++clock_;
  uses_[id].position_ahead = tokens.size();
  if (copies_ == nullptr || !copies_->is_ahead(bytes_of(id)) || tokens.size() % kLandEvery == 0)
    land(id);
}

void StatePool::land(StateId id) {
  if (has_landed(id) || (copies_ != nullptr && !copies_->land(bytes_of(id)))) return;
  entries_[id].position = std::exchange(uses_[id].position_ahead, 0);
}

void StatePool::make_snapshot(StateId id) {
  land(id);
  entries_[id].is_snapshot = has_landed(id);
}

void StatePool::hold(StateId id) {
  ++uses_[id].users;
  entries_[id].last_used = ++clock_;
}

void StatePool::release(StateId id) {
  assert(uses_[id].users > 0);
  if (--uses_[id].users == 0 && entries_[id].position == 0) clear(id);
}

void StatePool::leave_behind(StateId id) {
  release(id);
  if (uses_[id].users == 0 && !entries_[id].is_snapshot) entries_[id].last_used = 0;
}

void StatePool::forget_after(store::PageId page) {
  for (StateId id = 0; id < entries_.size(); ++id) {
    if (entries_[id].position != 0 && entries_[id].parent == page) clear(id);
  }
}

void StatePool::clear(StateId id) {
  assert(uses_[id].users == 0);
  entries_[id].position = 0;
  entries_[id].last_used = 0;
  uses_[id].position_ahead = 0;
  ++uses_[id].generation;
  // Or on Arm, a LooseView could see the next contents and still the old generation.
  std::atomic_thread_fence(std::memory_order_release);
  if (copies_ != nullptr) copies_->forget(bytes_of(id));
}

}  // namespace larder::compute
