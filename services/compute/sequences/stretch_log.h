// The stretch of a long prompt that is going through the model layer by layer, as the sequence
// segment records it. None of its positions is committed before its last layer, so this is what
// lets its work outlive compute, or its request: the stretch is then suspended, and keeps its pages
// and states for the next request with its tokens. The page pool's thread makes every call.
#pragma once

#include <chrono>

#include "kernels/ops/frame.h"
#include "services/compute/sequences/page_pool.h"

namespace larder::compute {

class StretchLog {
 public:
  using Rows = std::span<const kernels::ops::StepRow>;

  // What comes next. A leg is the stages between two cuts, and then the experts of the second.
  struct alignas(8) Cursor {
    std::uint32_t done;  // chunks, or in the experts, assignments
    std::uint16_t leg;
    bool in_experts;
    bool is_adding;  // some of a pass's results may be in their sums
  };

  // How the parked rows lie.
  struct Layout {
    std::uint64_t cuts = 0;  // their hash
    std::uint64_t loan = 0;
    std::uint64_t chunk_rows = 0;
  };

  // Suspends the stretch that a predecessor has left. No page may have been taken yet.
  StretchLog(PagePool& pool, const store::ComputeGrant& grant);

  bool is_live() const;  // under way or suspended
  bool is_suspended() const { return suspended_.is_open(); }
  std::size_t end_position() const;

  // A stretch from the sequence's committed position to the end of `tokens`, with the states that
  // are planned for it.
  void begin(const Sequence& sequence, Tokens tokens);
  // Before the stretch's pages are committed or given up. It closes a suspended sequence.
  void end();

  void suspend(Sequence& sequence);
  bool serves(const base::Digest& salt, Tokens tokens, std::size_t most_reused) const;
  // Hands the suspended sequence to a closed one, whose tokens it serves.
  void resume(Sequence& sequence);
  // Whether it is a predecessor's, whose request the gateway may be about to send again.
  bool is_awaited() const { return is_suspended() && Clock::now() < awaited_until_; }
  void end_if_forgotten();

  // The layout of the work so far, unless there is none that serves `rows`.
  std::optional<Layout> work_for(Rows rows, std::size_t last_leg) const;
  void forget_work();
  void begin_work(Rows rows, const Layout& layout);
  Cursor cursor() const;
  void move_to(Cursor cursor);

  // A recurrent state between two chunks. Chunks that follow each other get different ones.
  std::byte* state_after(std::size_t chunk) const;
  // Room for parked rows.
  std::span<std::byte> parking() const { return parking_; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Header;

  PagePool& pool_;
  Header* header_;
  std::span<wire::TokenId> tokens_;
  std::span<store::PageId> pages_;
  std::span<bool> wants_logits_;  // for each row
  std::span<std::byte> states_, parking_;
  Sequence suspended_;
  Clock::time_point suspended_at_, awaited_until_;
};

}  // namespace larder::compute
