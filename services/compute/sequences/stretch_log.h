// The stretch that is going through the model layer by layer, as the sequence segment records it:
// much of one long prompt, or one chunk of several. None of its positions is committed before its
// last layer, so this is what lets its work outlive compute, or a request. Its prompts are then
// suspended, and keep their pages and states for the next requests with their tokens. The page
// pool's thread makes every call.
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

  // A sequence's rows, from its committed position to the end of `tokens`, with the states that are
  // planned for them.
  struct Part {
    const Sequence* sequence;
    Tokens tokens;
  };

  // Suspends the stretch that a predecessor has left. No page may have been taken yet.
  StretchLog(PagePool& pool, const store::ComputeGrant& grant);

  bool is_live() const { return prompts() > 0; }
  bool is_suspended() const;  // some prompt is
  std::size_t prompts() const;
  std::size_t rows_of(std::size_t prompt) const;
  std::size_t rows() const;

  void begin(std::span<const Part> parts);
  // Before the stretch's pages are committed or given up. It closes the suspended sequences.
  void end();

  // Of a stretch with one prompt.
  void suspend(Sequence& sequence);
  // The longest of the suspended prompts with which these tokens start.
  std::optional<std::size_t> find(const base::Digest& salt, Tokens tokens,
                                  std::size_t most_reused) const;
  // Hands that prompt's sequence to a closed one.
  void resume(std::size_t prompt, Sequence& sequence);

  // Whether it is a predecessor's, whose requests the gateway may be about to send again. That
  // ends a second after the first request of any kind has arrived.
  bool is_awaited() const { return is_suspended() && Clock::now() < awaited_until_; }
  void note_arrival();
  // Whether it has been suspended for too long. Several prompts wait only while they are awaited.
  bool is_forgotten() const;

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
  struct Prompt;

  std::span<store::PageId> pages_of(std::size_t prompt) const;

  PagePool& pool_;
  Header* header_;
  Prompt* prompts_;
  std::span<store::PageId> pages_;
  std::span<bool> wants_logits_;  // for each row
  std::span<std::byte> states_, parking_;
  std::vector<Sequence> suspended_;  // for each prompt that there may be; closed unless it is
  Clock::time_point suspended_at_, awaited_until_;
};

}  // namespace larder::compute
