#include "services/compute/grammar/token_tree.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace larder::compute {
namespace {

using State = Automaton::State;
using States = std::vector<State>;

constexpr std::size_t kLongestPlain = 16;
constexpr std::size_t kMostPlainStates = 8;  // past which the walk is cheaper

struct Range {
  unsigned first, last;

  bool holds(char byte) const {
    return static_cast<std::uint8_t>(byte) >= first && static_cast<std::uint8_t>(byte) <= last;
  }
};

// A plain character's bytes lie in the ranges of one of these. Left out are those that end a JSON
// string, or start an escape or a tag.
struct Form {
  std::size_t bytes;
  Range ranges[3];
};
constexpr Range kTail{0x80, 0xBF};
constexpr Form kForms[] = {{1, {{']', '~'}}},          {1, {{'=', '['}}},
                           {1, {{'#', ';'}}},          {1, {{' ', '!'}}},
                           {2, {{0xC2, 0xDF}, kTail}}, {3, {{0xE1, 0xEC}, kTail, kTail}}};

// Zero unless the token is plain.
std::size_t plain_length(std::string_view text) {
  std::size_t length = 0;
  for (; !text.empty(); ++length) {
    const Form* form = std::ranges::find_if(kForms, [text](const Form& one) {
      return text.size() >= one.bytes &&
             std::ranges::equal(std::span(one.ranges, one.bytes), text.substr(0, one.bytes),
                                &Range::holds);
    });
    if (form == std::end(kForms) || length == kLongestPlain) return 0;
    text.remove_prefix(form->bytes);
  }
  return length;
}

// The states to which a byte of the range leads from any of `states`, added to `after`.
void follow(Automaton& automaton, const States& states, Range range, States& after) {
  for (const State state : states) {
    for (unsigned byte = range.first; byte <= range.last; ++byte) {
      const State next = automaton.next(state, byte);
      if ((after.empty() || after.back() != next) && std::ranges::count(after, next) == 0)
        after.push_back(next);
    }
  }
}

// How many plain characters may follow, if it does not matter which.
std::optional<std::size_t> plain_room(Automaton& automaton, State state) {
  States states{state}, after, within, further;
  for (std::size_t room = 0; room < kLongestPlain; ++room) {
    after.clear();
    for (const Form& form : kForms) {
      within = states;
      for (const Range& range : std::span(form.ranges, form.bytes - 1)) {
        further.clear();
        follow(automaton, within, range, further);
        within.swap(further);
      }
      follow(automaton, within, form.ranges[form.bytes - 1], after);
      const bool is_mixed = after.size() > 1 && std::ranges::count(after, Automaton::kDead) > 0;
      if (is_mixed || after.size() > kMostPlainStates || automaton.is_full()) return std::nullopt;
    }
    if (after.front() == Automaton::kDead) return room;
    if (after == states) break;
    states.swap(after);
  }
  return kLongestPlain;
}

}  // namespace

TokenTree::TokenTree(const wire::Vocabulary& vocabulary, std::size_t size)
    : starts_{0}, plain_up_to_(kLongestPlain + 1, TokenMask(size / 64 + 1)) {
  std::vector<wire::TokenId> plain, others;
  for (wire::TokenId token = 0; std::cmp_less(token, size); ++token) {
    if (token < std::ssize(vocabulary.tokens)) bytes_ += vocabulary.tokens[token];
    starts_.push_back(bytes_.size());
    const std::size_t length = plain_length(bytes(token));
    if (!bytes(token).empty()) (length > 0 ? plain : others).push_back(token);
    for (std::size_t room = length; room > 0 && room <= kLongestPlain; ++room)
      allow(plain_up_to_[room], token);
  }
  plain_ = grow(std::move(plain));
  others_ = grow(std::move(others));
}

TokenTree::Nodes TokenTree::grow(std::vector<wire::TokenId> tokens) {
  std::ranges::sort(tokens, {}, [this](wire::TokenId token) { return bytes(token); });
  const std::size_t size = starts_.size() - 1;
  Nodes nodes;
  std::vector<std::uint32_t> path;
  const auto cut_path = [&](std::size_t length) {
    for (; path.size() > length; path.pop_back()) nodes[path.back()].after = nodes.size();
  };
  std::string_view previous;
  for (const wire::TokenId token : tokens) {
    const std::string_view text = bytes(token);
    // Two tokens with the same bytes each get a last node.
    cut_path(std::min<std::size_t>(std::ranges::mismatch(text, previous).in1 - text.begin(),
                                   text.size() - 1));
    for (std::uint32_t depth = path.size(); depth < text.size(); ++depth) {
      path.push_back(nodes.size());
      nodes.push_back(
          {depth, static_cast<std::uint8_t>(text[depth]), 0, static_cast<wire::TokenId>(size)});
    }
    nodes.back().token = token;
    longest_ = std::max(longest_, text.size());
    previous = text;
  }
  cut_path(0);
  return nodes;
}

void TokenTree::walk(const Nodes& nodes, Automaton& automaton, State& state,
                     TokenMask& mask) const {
  States states(longest_ + 1, state);  // after each byte of the path
  for (std::size_t i = 0; i < nodes.size();) {
    const Node& node = nodes[i];
    if (automaton.is_full()) automaton.compact({states.data(), node.depth + 1U});
    const Automaton::State after = automaton.next(states[node.depth], node.byte);
    if (after == Automaton::kDead) {
      i = node.after;
      continue;
    }
    states[node.depth + 1] = after;
    allow(mask, node.token);
    ++i;
  }
  state = states.front();
}

TokenMask TokenTree::allowed(Automaton& automaton, State& state) const {
  const std::optional<std::size_t> room = plain_room(automaton, state);
  TokenMask mask = plain_up_to_[room.value_or(0)];
  if (!room) walk(plain_, automaton, state, mask);
  walk(others_, automaton, state, mask);
  mask.back() &= ~(std::uint64_t{1} << (starts_.size() - 1) % 64);
  return mask;
}

}  // namespace larder::compute
