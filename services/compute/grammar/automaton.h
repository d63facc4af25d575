// A grammar as a finite automaton over bytes, built as far as it is visited. A state is the set of
// stacks that the bytes so far have left. Even next() may change it, so only the thread of the
// Constraint that owns it may call it.
#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <vector>

#include "services/compute/grammar/stack_store.h"
#include "shared/wire/messages.h"

namespace larder::compute {

class Automaton {
 public:
  using State = std::uint16_t;
  static constexpr State kDead = 0;
  // Frames that may be looked at between two calls of renew_work(): about a fifth of a second.
  static constexpr std::size_t kMaxWork = 10'000'000;

  // `grammar` must outlive it. Throws an Error if that is damaged.
  explicit Automaton(const wire::Grammar& grammar);

  // These two throw an Error past kMaxWork, or past the store's limits.
  State start();
  State next(State state, std::uint8_t byte) {
    const State known = table_[std::size_t{state} * 256 + byte];
    return known != kUnknown ? known : learn(state, byte);
  }
  void renew_work() { work_ = 0; }

  bool may_end(State state) const { return states_[state].may_end; }
  bool must_end(State state) const { return states_[state].must_end; }
  bool is_reasoning(State state) const { return states_[state].is_reasoning; }

  std::size_t bytes() const;
  // Whether it has grown so large that the caller must compact it soon.
  bool is_full() const { return is_full_; }
  // Forgets all but these states, which get new numbers.
  void compact(std::span<State> kept);
  std::size_t compactions() const { return compactions_; }

 private:
  using Bytes = std::bitset<256>;
  static constexpr State kUnknown = UINT16_MAX;

  struct Facts {
    Stacks stacks = kNoStacks;  // each wants a byte, or is empty
    bool may_end = false;
    bool must_end = false;
    bool is_reasoning = false;
  };

  void spend(std::size_t work);
  void call(std::uint32_t rule, Stacks below) { open_.push_back(store_.one({rule, 0, 0, below})); }
  bool unfold(const Frame& frame);
  void unfold_unordered(const Frame& frame);
  State settle(Stacks stacks);
  State name(Stacks settled);
  Bytes move(const Frame& frame, std::uint8_t byte);
  Bytes move_avoiding(const Frame& frame, char byte);
  State learn(State state, std::uint8_t byte);

  const wire::Grammar& grammar_;
  StackStore store_;  // a node's `state` is the one that it settles to
  std::vector<Facts> states_;
  std::vector<State> table_;
  std::vector<Stacks> open_;
  std::vector<Frame> frames_;
  std::size_t nodes_kept_ = 0;  // by the last compaction
  std::size_t compactions_ = 0;
  std::size_t work_ = 0;
  std::uint32_t visit_ = 0;
  bool is_full_ = false;
};

}  // namespace larder::compute
