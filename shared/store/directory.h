// Where each expert is, and who is using it: the pin protocol between the loader and its clients.
// It takes no lock, so any of them may die between any two steps.
//
// Each expert has one word, written only by the loader, and one pin bit for each client.
//   To use:   set the pin, then read the word.
//   To evict: mark the word, then read the pins; undo the mark if one is set.
// Both are sequentially consistent, so at least one side sees the other. A pin names an expert and
// not a slot. It can therefore be set before the expert is loaded, and a reused slot can never be
// mistaken for the one that was pinned. A hold is a second pin, for a copy that outlasts a lease.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cassert>
#include <cstdint>
#include <span>
#include <utility>

#include "shared/store/expert_table.h"

namespace larder::store {

inline constexpr std::uint32_t kMaxClients = 4;

using ClientId = std::uint32_t;

struct Placement {
  std::uint32_t slot = 0;          // within the expert's size class
  std::uint16_t ready_ranges = 0;  // a bit for each range whose bytes are all there
  bool placed : 1 = false;
  bool evicting : 1 = false;
  bool repacked : 1 = false;    // each part is in its best layout, from the start of its room
  bool prefetched : 1 = false;  // read for a layer that is still to come
  std::uint16_t unused : 12 = 0;

  // Whether the first `ranges` may be used.
  bool holds(std::size_t ranges) const {
    return placed && !evicting && std::cmp_greater_equal(std::countr_one(ready_ranges), ranges);
  }
};

static_assert(std::atomic<Placement>::is_always_lock_free);
static_assert(kMaxExpertRanges <= 16 && 2 * kMaxClients <= 32);

// Shared memory, all zeros at first.
struct DirectoryEntry {
  std::atomic<Placement> placement;
  std::atomic<std::uint32_t> pins;  // a bit for each client's pin, and above those, each one's hold
  std::atomic<std::uint32_t> in_vram;  // a bit for each client that has it there
};

// A view of the entries, which the bookkeeping owns. Any client thread may use the client side;
// only the loader's main thread uses the loader side.
class Directory {
 public:
  explicit Directory(std::span<DirectoryEntry> entries) : entries_(entries) {}

  Placement find(ExpertId id) const { return entry(id).placement; }
  bool pinned(ExpertId id) const { return entry(id).pins != 0; }
  bool pinned_by(ClientId client, ExpertId id) const {
    return (entry(id).pins & 1U << client) != 0;
  }

  // A client's side. A part that may be used after pin() keeps its slot and its bytes until
  // unpin(), although a mark may come and go.
  void pin(ClientId client, ExpertId id) { entry(id).pins |= 1U << client; }
  void unpin(ClientId client, ExpertId id) { entry(id).pins &= ~(1U << client); }

  void hold(ClientId client, ExpertId id) { pin(kMaxClients + client, id); }
  void let_go(ClientId client, ExpertId id) { unpin(kMaxClients + client, id); }

  // This only steers the loader, and keeps nothing in place.
  void set_in_vram(ClientId client, ExpertId id, bool in_vram) {
    if (in_vram) entry(id).in_vram |= 1U << client;
    if (!in_vram) entry(id).in_vram &= ~(1U << client);
  }
  bool in_vram(ExpertId id) const { return entry(id).in_vram != 0; }
  bool in_vram_of(ClientId client, ExpertId id) const {
    return (entry(id).in_vram & 1U << client) != 0;
  }

  // Pins, holds or experts in VRAM.
  bool has_claims(ClientId client) const {
    return std::ranges::any_of(entries_, [client](const DirectoryEntry& each) {
      return (each.pins & pin_and_hold(client)) != 0 || (each.in_vram & 1U << client) != 0;
    });
  }

  // The caller must hold the client's file lock.
  void drop_claims(ClientId client) {
    for (ExpertId id = 0; id < entries_.size(); ++id) {
      entry(id).pins &= ~pin_and_hold(client);
      set_in_vram(client, id, false);
    }
  }

  // The loader's side.
  void place(ExpertId id, std::uint32_t slot, bool prefetched = false) {
    entry(id).placement = {.slot = slot, .placed = true, .prefetched = prefetched};
  }

  // For an expert that is whole in its slot already.
  void restore(ExpertId id, std::uint32_t slot, std::size_t ranges, bool repacked) {
    entry(id).placement = {.slot = slot,
                           .ready_ranges = static_cast<std::uint16_t>((1U << ranges) - 1),
                           .placed = true,
                           .repacked = repacked};
  }

  void settle_prefetch(ExpertId id) {
    Placement placement = find(id);
    if (!placement.prefetched) return;
    placement.prefetched = false;
    entry(id).placement = placement;
  }

  void publish(ExpertId id, std::size_t range) {
    Placement placement = find(id);
    assert(placement.placed && range < kMaxExpertRanges);
    placement.ready_ranges |= 1U << range;
    entry(id).placement = placement;
  }

  bool try_evict(ExpertId id) { return try_replace(id, {}); }

  // It keeps its slot, with no range ready.
  bool try_empty(ExpertId id) { return try_replace(id, {.slot = find(id).slot, .placed = true}); }

  // Either way the expert is whole throughout, in its old slot or in its new one.
  bool try_move(ExpertId id, std::uint32_t slot, bool repacked) {
    Placement placement = find(id);
    assert(placement.placed);
    placement.slot = slot;
    placement.repacked = repacked;
    return try_replace(id, placement);
  }

  // A mark left by a dead loader can be undone, since the slot was not yet reused.
  void set_evicting(ExpertId id, bool evicting) {
    Placement placement = find(id);
    placement.evicting = evicting;
    entry(id).placement = placement;
  }

 private:
  DirectoryEntry& entry(ExpertId id) const {
    assert(id < entries_.size());
    return entries_[id];
  }

  static std::uint32_t pin_and_hold(ClientId client) { return (1U | 1U << kMaxClients) << client; }

  bool try_replace(ExpertId id, Placement placement) {
    set_evicting(id, true);
    if (pinned(id)) {
      set_evicting(id, false);
      return false;
    }
    entry(id).placement = placement;
    return true;
  }

  std::span<DirectoryEntry> entries_;
};

}  // namespace larder::store
