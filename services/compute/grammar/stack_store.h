// A graph-structured stack. A reading of the answer so far is a stack of rules under way, and this
// holds sets of such stacks. Those with the same top share it, over the set of what lies below, so
// readings that go on alike are followed once. Sets are interned: equal ones have one number. An
// Automaton owns it, on that one's thread.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace larder::compute {

using Stacks = std::uint32_t;
inline constexpr Stacks kNoStacks = 0;

struct Frame {
  // The one frame of the empty stack. It sorts last.
  static constexpr std::uint32_t kEnd = UINT32_MAX;

  auto operator<=>(const Frame&) const = default;

  std::uint32_t rule = kEnd;
  std::uint32_t progress = 0;  // bytes, parts, repetitions or edges
  // An unordered rule's members so far: a frame with the last as `progress`, and the rest as
  // `used`.
  Stacks used = kNoStacks;
  Stacks below = kNoStacks;
};

class StackStore {
 public:
  static constexpr std::size_t kMostNodes = 1 << 18;

  // A set is a list, by ascending frame. A node is younger than all that it names.
  struct Node {
    Frame top;
    Stacks rest = kNoStacks;
    // These two are the automaton's to use, and are zero in a new node.
    std::uint32_t state = 0;
    std::uint32_t visit = 0;
  };

  StackStore();

  Node& operator[](Stacks stacks) { return nodes_[stacks]; }
  const Node& operator[](Stacks stacks) const { return nodes_[stacks]; }
  std::size_t size() const { return nodes_.size(); }
  std::size_t bytes() const;

  // These two throw an Error past kMostNodes.
  Stacks one(const Frame& frame) { return intern(frame, kNoStacks); }
  // It reorders `frames`.
  Stacks gather(std::vector<Frame>& frames) { return gather(frames, 0); }

  // A store of just these sets, which get their numbers in it.
  StackStore extract(std::span<Stacks> kept) const;

 private:
  Stacks intern(const Frame& top, Stacks rest);
  Stacks gather(std::vector<Frame>& frames, std::size_t depth);
  Stacks unite(Stacks first, Stacks second, std::size_t depth);
  Stacks& slot_of(const Frame& top, Stacks rest);

  std::vector<Node> nodes_;
  std::vector<Stacks> slots_;  // open addressing, at most half full
  std::unordered_map<std::uint64_t, Stacks> unions_;
};

// For a grammar that passes any of the matcher's limits.
[[noreturn]] void fail_as_too_ambiguous();

}  // namespace larder::compute
