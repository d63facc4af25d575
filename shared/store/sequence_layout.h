// The sequence segment, which holds the paged KV cache: a header, an entry for each page and each
// state, then the pages and the states. A page holds up to 16 consecutive positions, for every slot
// that keeps all its keys. The pages' entries form a tree of the prefixes that are held. A state is
// what the other slots carry from one position to the next: recurrent matrices, convolutions' tails
// and windows' rings. A page ends with room for its tokens' picks, which only stickiness uses.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "kernels/dials.h"
#include "kernels/ops/memory.h"
#include "kernels/ops/slot_place.h"
#include "shared/base/digest.h"
#include "shared/base/options.h"
#include "shared/families/model.h"
#include "shared/store/budget.h"
#include "shared/store/segment.h"

namespace larder::store {

// Raise it with any change to what the segment holds, or where.
inline constexpr std::uint64_t kSequenceLayoutVersion = 12;

struct SequenceHeader {
  std::atomic<std::uint64_t> layout_version;  // written last
  SegmentLabel label;
  std::uint64_t identity;
  std::uint64_t damage;  // the count of the weights from which it was computed
  std::uint64_t pages;
  std::uint64_t states;
};

using PageId = std::uint32_t;
inline constexpr PageId kNoPage = UINT32_MAX;

// `count` is the commit word: it is raised after all that it reaches is written, and that is never
// written again until it is zero. A parent is full, and is freed only after its children.
// Only a sequence with the same `salt` may use a page or a state.
struct PageEntry {
  std::atomic<std::uint32_t> count;
  PageId parent;
  std::atomic<std::uint64_t> last_used;
  base::Digest salt;
  std::array<std::int32_t, kernels::kPageKeys> tokens;
};

// `position` is the commit word, and zero where there is no state. The state is that after the
// tokens of the full pages up to `parent`, and then position % 16 of `tokens`. It is freed before
// `parent`.
struct StateEntry {
  std::atomic<std::uint32_t> position;
  PageId parent;
  std::atomic<std::uint64_t> last_used;
  base::Digest salt;
  std::atomic<bool> is_snapshot;  // it stays when its sequence moves on
  std::array<std::int32_t, kernels::kPageKeys> tokens;
};

// A hash of everything but the tokens and the dials that decides a page's bits.
std::uint64_t state_identity(const families::Model& model, base::KvType kv_type,
                             std::uint64_t checkpoint_identity, std::uint64_t plan_hash);

// The salt of a sequence with these dials, which shares pages only with the same ones. With the
// dials off, it is `salt`.
base::Digest salt_with(const base::Digest& salt, const kernels::Dials& dials);

using kernels::ops::SlotPlace;

// What follows the states: the log of a stretch, and room for its rows.
struct StretchSpace {
  static constexpr std::size_t kPromptBytes = 320;

  StretchSpace(const ComputeGrant& grant, std::size_t state_bytes, kernels::ops::Carver& carver);

  std::span<std::byte> header, prompts;
  std::span<PageId> pages;  // a context's for each prompt
  std::span<bool> wants_logits;
  std::span<std::byte> states, parking;
};

// Rounded keys would move an embedding or a score by more than it may differ from its reference.
inline base::KvType kv_type_of(const families::Model& model, base::KvType asked) {
  return model.pooler ? base::KvType::kF32 : asked;
}

struct SequenceLayout {
  SequenceLayout(const families::Model& model, base::KvType kv_type);

  std::uint64_t first_page_offset(const ComputeGrant& grant) const;
  std::uint64_t first_state_offset(const ComputeGrant& grant) const;
  std::uint64_t stretch_offset(const ComputeGrant& grant) const;
  std::uint64_t segment_bytes(const ComputeGrant& grant) const;
  // From the start of a page, what a sequence with this salt uses, and so what its files hold.
  std::uint64_t used_page_bytes(const base::Digest& salt) const;

  std::vector<SlotPlace> slots;
  std::uint64_t page_bytes = 0;
  std::uint64_t kv_page_bytes = 0;  // those that come before the picks
  std::uint64_t state_bytes = 0;
};

}  // namespace larder::store
