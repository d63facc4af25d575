#include "shared/store/sequence_layout.h"

#include <array>
#include <bit>
#include <utility>

#include "kernels/kernels.h"
#include "shared/base/hash.h"
#include "shared/base/units.h"

namespace larder::store {
namespace {

constexpr std::uint64_t kAlignmentBytes = 4096;
// A sticky sequence's salt has this in 32 of its bits, so that a page's entry says whether it has
// picks. Another salt that has it by chance only makes its files longer.
constexpr std::uint64_t kStickyMark = 0x7069636B;

kernels::CacheType cache_type(base::KvType kv_type) {
  using enum kernels::CacheType;
  constexpr std::array kTypes{kF32, kF16, kQ8_0};  // in the order of KvType
  return kTypes.at(static_cast<std::size_t>(kv_type));
}

}  // namespace

// RoPE is covered by the checkpoint's identity, and by the plan's hash where it is overridden.
std::uint64_t state_identity(const families::Model& model, base::KvType kv_type,
                             std::uint64_t checkpoint_identity, std::uint64_t plan_hash) {
  const SequenceLayout layout(model, kv_type);
  base::Hash hash;
  for (const SlotPlace& slot : layout.slots) {
    if (slot.kind != SlotPlace::Kind::kPicks) hash.add(slot.offset);
  }
  return hash.add(layout.kv_page_bytes)
      .add(layout.state_bytes)
      .add(checkpoint_identity)
      .add(plan_hash)
      .add(kernels::kNumericsVersion)
      .add(kv_type)
      .value();
}

base::Digest salt_with(const base::Digest& salt, const kernels::Dials& dials) {
  if (dials == kernels::Dials{}) return salt;
  const std::array words{dials.top_k, std::bit_cast<std::uint32_t>(dials.top_p),
                         std::bit_cast<std::uint32_t>(dials.stickiness)};
  base::Digest mixed = base::digest(base::digest(salt, "dials, form 1"),
                                    {reinterpret_cast<const char*>(words.data()), sizeof words});
  if (dials.stickiness > 0) mixed[1] = mixed[1] >> 32 | kStickyMark << 32;
  return mixed;
}

SequenceLayout::SequenceLayout(const families::Model& model, base::KvType kv_type) {
  using enum families::Slot::Kind;
  kv_type = kv_type_of(model, kv_type);
  for (const families::Slot& slot : model.slots) {
    SlotPlace& place = slots.emplace_back(slot, cache_type(kv_type));
    if (slot.kind == kPicks) continue;
    const std::uint64_t bytes = slot.kind == kFloats ? slot.floats * sizeof(float)
                                : slot.kind == kRing ? place.ring_pages() * place.page_bytes()
                                                     : place.page_bytes();
    std::uint64_t& end = slot.kind == kPages ? page_bytes : state_bytes;
    place.offset = std::exchange(end, end + base::round_up(bytes, kCacheLineBytes));
  }
  state_bytes = base::round_up(state_bytes, kAlignmentBytes);
  // An odd multiple, or one head's keys in every page would compete for the same cache sets.
  kv_page_bytes = base::round_up(page_bytes, kAlignmentBytes) | kAlignmentBytes;
  std::uint64_t pick_bytes = 0;
  for (SlotPlace& place : slots) {
    if (place.kind != kPicks) continue;
    place.offset = kv_page_bytes + pick_bytes;
    pick_bytes += kernels::kPageKeys * place.picks * sizeof(kernels::ops::StoredPick);
  }
  page_bytes = kv_page_bytes + base::round_up(pick_bytes, 2 * kAlignmentBytes);  // still odd
}

std::uint64_t SequenceLayout::used_page_bytes(const base::Digest& salt) const {
  return salt[1] >> 32 == kStickyMark ? page_bytes : kv_page_bytes;
}

std::uint64_t SequenceLayout::first_page_offset(const ComputeGrant& grant) const {
  return base::round_up(sizeof(SequenceHeader) + grant.sequence_pages * sizeof(PageEntry) +
                            grant.states * sizeof(StateEntry),
                        kAlignmentBytes);
}

std::uint64_t SequenceLayout::first_state_offset(const ComputeGrant& grant) const {
  return first_page_offset(grant) + grant.sequence_pages * page_bytes;
}

std::uint64_t SequenceLayout::stretch_offset(const ComputeGrant& grant) const {
  return first_state_offset(grant) + grant.states * state_bytes;
}

std::uint64_t SequenceLayout::segment_bytes(const ComputeGrant& grant) const {
  kernels::ops::Carver counter;
  StretchSpace(grant, state_bytes, counter);
  return stretch_offset(grant) + counter.used_bytes();
}

StretchSpace::StretchSpace(const ComputeGrant& grant, std::size_t state_bytes,
                           kernels::ops::Carver& carver)
    : header(carver.take<std::byte>(kAlignmentBytes)) {
  if (grant.stretch == 0) return;
  prompts = carver.take<std::byte>(grant.parallel * kPromptBytes);
  pages = carver.take<PageId>(grant.parallel * base::divide_up(grant.context, kernels::kPageKeys));
  wants_logits = carver.take<bool>(grant.stretch);
  states = carver.take<std::byte>(2 * state_bytes);
  parking = carver.take<std::byte>(grant.parking_bytes);
}

}  // namespace larder::store
