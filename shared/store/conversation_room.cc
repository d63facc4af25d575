#include "shared/store/conversation_room.h"

namespace larder::store {
namespace {

// Defaults, as shares of what the dense weights leave.
constexpr double kSequenceShare = 0.15;
constexpr double kStateShare = 0.05;
// Of room that is added for conversations, the states' share, as in the defaults.
constexpr double kStateShareOfRoom = kStateShare / (kStateShare + kSequenceShare);

constexpr std::uint64_t kMostStates = 1024;  // each step searches them
constexpr std::uint32_t kLeastContext = 512;
constexpr std::uint64_t kLeastSnapshots = 6;
constexpr std::uint64_t kMostSnapshotsEach = 16;  // for each request that may run
constexpr std::uint32_t kLeastDraftRows = 2;
constexpr std::uint32_t kMostDraftRows = 12;

// For a model that pools. Longer inputs are cut, so its context must not depend on the memory.
constexpr std::uint32_t kPooledContext = 4096;
constexpr std::uint32_t kLeastPooledInputs = 64;  // at a time: they are often a few tokens each
constexpr std::uint64_t kPooledPages = 256;       // unless they take more than this
constexpr std::uint64_t kPooledBytes = 256 * base::kMiB;

std::uint32_t context_for(const ConversationRoom& room, std::uint64_t pages) {
  if (room.model.pooler)
    return room.sizing.context.value_or(std::min(room.model.max_context, kPooledContext));
  return room.sizing.context.value_or(std::min<std::uint64_t>(
      room.model.max_context, std::max<std::uint64_t>(pages * kernels::kPageKeys, kLeastContext)));
}

// Each draft's row writes a state, in room that snapshots have at other times.
std::uint32_t draft_rows_for(const ConversationRoom& room, std::uint64_t spare_states) {
  if (!room.sizing.speculates || room.model.pooler) return 0;
  if (room.layout.state_bytes == 0) return kMostDraftRows;
  return std::clamp<std::uint64_t>(spare_states / 2, kLeastDraftRows, kMostDraftRows);
}

}  // namespace

ComputeGrant ConversationRoom::least() const {
  ComputeGrant grant{.context = context_for(*this, 0), .parallel = sizing.parallel};
  if (model.pooler) grant.parallel = std::max(grant.parallel, kLeastPooledInputs);
  grant.sequence_pages = pages_for(grant.context);
  if (layout.state_bytes > 0) {
    grant.states =
        kStatesEach * grant.parallel + kLeastSnapshots + (sizing.speculates ? kLeastDraftRows : 0);
  }
  return grant;
}

ComputeGrant ConversationRoom::by_default(std::uint64_t left_bytes) const {
  if (model.pooler) {
    ComputeGrant grant = least();
    add(grant, kPooledBytes, kPooledPages);
    return grant;
  }
  const auto pool_pages =
      static_cast<std::uint64_t>(kSequenceShare * left_bytes) / layout.page_bytes;
  const std::uint64_t spare_states =
      layout.state_bytes > 0 ? kStateShare * left_bytes / layout.state_bytes : 0;
  ComputeGrant grant{.context = context_for(*this, pool_pages),
                     .parallel = sizing.parallel,
                     .draft_rows = draft_rows_for(*this, spare_states)};
  grant.sequence_pages =
      std::clamp(pool_pages, pages_for(grant.context), pages_for(grant.context) * grant.parallel);
  if (layout.state_bytes > 0) {
    grant.states = kStatesEach * grant.parallel +
                   std::clamp(spare_states, kLeastSnapshots + grant.draft_rows,
                              kMostSnapshotsEach * grant.parallel + grant.draft_rows);
  }
  return grant;
}

double ConversationRoom::default_share() const {
  return kSequenceShare + (layout.state_bytes > 0 ? kStateShare : 0);
}

std::uint64_t ConversationRoom::left_for(std::uint32_t tokens) const {
  return static_cast<std::uint64_t>(pages_for(tokens) * layout.page_bytes / kSequenceShare) + 1;
}

ComputeGrant ConversationRoom::within(std::uint64_t bytes) const {
  ComputeGrant grant = least();
  const std::uint32_t least_states = grant.states;
  add(grant, bytes - std::min(bytes, layout.segment_bytes(grant)),
      model.pooler ? kPooledPages : kNoPage);
  grant.context = context_for(*this, grant.sequence_pages);
  grant.draft_rows = draft_rows_for(*this, kLeastDraftRows + grant.states - least_states);
  return grant;
}

void ConversationRoom::add(ComputeGrant& grant, std::uint64_t bytes,
                           std::uint64_t most_pages) const {
  const auto raise = [&bytes](std::uint32_t& count, std::uint64_t most, std::uint64_t room,
                              std::uint64_t each_bytes) {
    const std::uint64_t added =
        std::min(room / each_bytes, most - std::min<std::uint64_t>(most, count));
    count += added;
    bytes -= added * each_bytes;
  };
  if (layout.state_bytes > 0)
    raise(grant.states, kMostStates, kStateShareOfRoom * bytes,
          layout.state_bytes + sizeof(StateEntry));
  raise(grant.sequence_pages, most_pages, bytes, layout.page_bytes + sizeof(PageEntry));
}

}  // namespace larder::store
