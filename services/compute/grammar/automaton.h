// A grammar as a finite automaton over bytes, built as far as it is visited. A state is the set of
// stacks that the bytes so far have left. Even next() may change it, so one thread uses it.
#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "shared/wire/messages.h"

namespace larder::compute {

class Automaton {
 public:
  using State = std::uint32_t;
  static constexpr State kDead = 0;
  // Stacks that may be followed between two calls of rest().
  static constexpr std::size_t kMaxWork = 500'000;

  // `grammar` must outlive it. Throws an Error if that names a rule which it lacks.
  explicit Automaton(const wire::Grammar& grammar);

  // These two throw an Error past kMaxWork.
  State start();
  State next(State state, std::uint8_t byte) {
    const State known = table_[std::size_t{state} * 256 + byte];
    return known != kUnknown ? known : learn(state, byte);
  }

  bool may_end(State state) const { return stacks_[state]->front() == kEmpty; }
  bool must_end(State state) const { return stacks_[state]->back() == kEmpty; }

  // Once it has grown large it forgets all but `state`, which it renames, and returns true.
  bool rest(State& state);

 private:
  using Stack = std::uint32_t;  // by its top frame
  static constexpr Stack kEmpty = 0;
  static constexpr State kUnknown = UINT32_MAX;

  struct Frame {
    bool operator==(const Frame&) const = default;

    std::uint32_t rule = 0;
    std::uint32_t progress = 0;  // bytes, parts or repetitions
    Stack below = kEmpty;
  };
  struct HashFrame {
    std::size_t operator()(const Frame& frame) const;
  };
  struct Entry {
    Frame frame;
    State alone = kUnknown;  // the state that it settles to by itself
    std::uint32_t visit = 0;
  };

  void clear();
  Stack push(const Frame& frame);
  bool unfold(Stack stack, std::vector<Stack>& open);
  State settle(std::vector<Stack> open);
  State name(std::vector<Stack> stacks);
  State learn(State state, std::uint8_t byte);

  const wire::Grammar& grammar_;
  std::vector<Entry> entries_;
  std::unordered_map<Frame, Stack, HashFrame> stack_of_;
  std::map<std::vector<Stack>, State> state_of_;
  std::vector<const std::vector<Stack>*> stacks_;  // ascending; each wants a byte, or is empty
  std::vector<State> table_;
  std::vector<Stack> moved_;
  std::size_t listed_ = 0;  // stacks in all states
  std::size_t work_ = 0;
  std::uint32_t visit_ = 0;
};

}  // namespace larder::compute
