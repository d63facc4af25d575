#include "services/gateway/grammar/dfa.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>
#include <utility>

namespace larder::gateway::grammar {
namespace {

using State = Dfa::State;

struct HashKey {
  std::size_t operator()(const Dfa::Key& key) const {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(key[0])});
  }
};

// The states in blocks that are split until each holds only equivalent ones (Hopcroft, 1971).
class Partition {
 public:
  explicit Partition(std::size_t states)
      : order_(states), place_(states), block_of_(states), blocks_{{0, 0, states}} {
    std::iota(order_.begin(), order_.end(), 0);
    std::iota(place_.begin(), place_.end(), 0);
  }

  std::size_t size() const { return blocks_.size(); }
  std::size_t block_of(State state) const { return block_of_[state]; }
  std::vector<State> states(std::size_t block) const {
    return {order_.data() + blocks_[block].begin, order_.data() + blocks_[block].end};
  }

  // At most once for a state between two splits.
  void mark(State state) {
    Block& block = blocks_[block_of_[state]];
    if (block.unmarked == block.begin) touched_.push_back(block_of_[state]);
    const State other = order_[block.unmarked++];
    std::swap(order_[place_[state]], order_[place_[other]]);
    std::swap(place_[state], place_[other]);
  }

  // Parts the marked states from the others. The smaller half of a block becomes a new one.
  void split() {
    for (const std::size_t index : touched_) {
      const auto [begin, middle, end] = blocks_[index];
      blocks_[index].unmarked = begin;
      if (middle == end) continue;
      Block larger{begin, begin, middle}, smaller{middle, middle, end};
      if (middle - begin < end - middle) std::swap(larger, smaller);
      for (std::size_t i = smaller.begin; i < smaller.end; ++i) block_of_[order_[i]] = size();
      blocks_[index] = larger;
      blocks_.push_back(smaller);
    }
    touched_.clear();
  }

 private:
  struct Block {
    std::size_t begin, unmarked, end;  // in order_
  };

  std::vector<State> order_;
  std::vector<std::size_t> place_, block_of_, touched_;
  std::vector<Block> blocks_;
};

class Trie {
 public:
  Trie(Work& work, std::span<const std::string> words) {
    std::u32string codes;
    for (const std::string& word : words) {
      work.spend(16 * word.size());
      const auto decoded = decode(word);
      if (!decoded) continue;
      std::uint32_t node = 0;
      for (const char32_t code : *decoded) {
        node = children_.try_emplace({node, code}, ends_.size()).first->second;
        if (node == ends_.size()) ends_.push_back(false);
        if (node > Dfa::kMaxStates) base::fail<SchemaError>("has too many names to tell apart");
      }
      ends_[node] = true;
      codes += *decoded;
    }
    alphabet.single_out(work, std::move(codes));
  }

  Dfa::Key step(const Dfa::Key& nodes, char32_t code) const {
    Dfa::Key next;
    for (const std::uint32_t node : nodes) {
      const auto child = children_.find({node, code});
      if (child != children_.end()) next.push_back(child->second);
    }
    return next;
  }

  bool ends_word(const Dfa::Key& nodes) const {
    return std::ranges::any_of(nodes, [&](std::uint32_t node) { return ends_[node]; });
  }

  Alphabet alphabet;

 private:
  std::map<std::pair<std::uint32_t, char32_t>, std::uint32_t> children_;
  std::vector<bool> ends_{false};
};

}  // namespace

void Alphabet::split(Work& work, const std::vector<Run>& other) {
  work.spend(6 * (runs_.size() + other.size()));
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> letters;
  std::vector<Run> runs;
  samples_.clear();
  const auto end_of = [](const std::vector<Run>& all, std::size_t i) -> char32_t {
    return i + 1 < all.size() ? all[i + 1].first : kLastCode + 1;
  };
  std::size_t i = 0, j = 0;
  for (char32_t code = 0; code <= kLastCode;) {
    const auto [found, is_new] =
        letters.try_emplace({runs_[i].letter, other[j].letter}, samples_.size());
    if (is_new) samples_.push_back(code);
    runs.push_back({code, found->second});
    code = std::min(end_of(runs_, i), end_of(other, j));
    if (code == end_of(runs_, i)) ++i;
    if (code == end_of(other, j)) ++j;
  }
  runs_ = std::move(runs);
}

void Alphabet::split(Work& work, const Alphabet& other) { split(work, other.runs_); }

void Alphabet::split(Work& work, const CharSet& set) {
  std::vector<Run> runs;
  if (!set.has(0)) runs.push_back({0, 0});
  for (const auto& [first, last] : set.ranges())
    runs.insert(runs.end(), {{first, 1}, {last + 1, 0}});
  split(work, runs);
}

void Alphabet::single_out(Work& work, std::u32string codes) {
  std::ranges::sort(codes);
  std::vector<Run> runs{Run{}};
  for (const char32_t code : codes) {
    if (runs.back().first > code) continue;
    if (runs.back().first == code) runs.pop_back();
    runs.insert(runs.end(), {{code, code + 1}, {code + 1, 0}});
  }
  split(work, runs);
}

std::uint32_t Alphabet::letter_of(char32_t code) const {
  return std::prev(std::ranges::upper_bound(runs_, code, {}, &Run::first))->letter;
}

std::vector<std::vector<CharSet::Range>> Alphabet::ranges() const {
  std::vector<std::vector<CharSet::Range>> ranges(size());
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    ranges[runs_[i].letter].push_back(
        {runs_[i].first, i + 1 < runs_.size() ? runs_[i + 1].first - 1 : kLastCode});
  }
  return ranges;
}

Dfa Dfa::explore(Work& work, Alphabet alphabet, const Key& start, const Step& step,
                 const Accepts& accepts) {
  Dfa dfa;
  dfa.alphabet_ = std::move(alphabet);
  dfa.edges_.clear();
  dfa.accepts_.clear();
  std::unordered_map<Key, State, HashKey> state_of{{start, kStart}};
  std::vector<const Key*> keys{&state_of.begin()->first};
  for (State state = 0; state < keys.size(); ++state) {
    if (keys.size() > kMaxStates || keys.size() * dfa.alphabet_.size() > kMaxEdges)
      base::fail<SchemaError>("needs too large an automaton");
    const Key& key = *keys[state];
    dfa.accepts_.push_back(!key.empty() && accepts(key));
    for (std::size_t letter = 0; letter < dfa.alphabet_.size(); ++letter) {
      Key next = key.empty() ? key : step(key, dfa.alphabet_.sample(letter));
      work.spend(2 + key.size() / 2 + next.size());
      const auto [found, is_new] = state_of.try_emplace(std::move(next), keys.size());
      if (is_new) keys.push_back(&found->first);
      dfa.edges_.push_back(found->second);
    }
  }
  dfa.minimise(work);
  return dfa;
}

void Dfa::minimise(Work& work) {
  const std::size_t letters = alphabet_.size();
  // For each target and letter, a linked list of the edges that lead there.
  std::vector<std::uint32_t> first_into(edges_.size(), kUnbounded), next_into(edges_.size());
  for (std::uint32_t edge = 0; edge < edges_.size(); ++edge)
    next_into[edge] = std::exchange(first_into[edges_[edge] * letters + edge % letters], edge);
  Partition partition(size());
  for (State state = 0; state < size(); ++state) {
    if (accepts_[state]) partition.mark(state);
  }
  partition.split();
  for (std::size_t block = 1; block < partition.size(); ++block) {
    const std::vector<State> targets = partition.states(block);
    work.spend(targets.size() * letters);
    for (std::size_t letter = 0; letter < letters; ++letter) {
      for (const State target : targets) {
        for (auto edge = first_into[target * letters + letter]; edge != kUnbounded;
             edge = next_into[edge])
          partition.mark(edge / letters);
      }
      partition.split();
    }
  }

  std::vector<State> renamed(partition.size(), kUnbounded), kept;
  for (State state = 0; state < size(); ++state) {
    State& name = renamed[partition.block_of(state)];
    if (name != kUnbounded) continue;
    name = kept.size();
    kept.push_back(state);
  }
  std::vector<State> edges;
  std::vector<bool> accepts;
  sinks_.assign(kept.size(), true);
  for (State state = 0; state < kept.size(); ++state) {
    accepts.push_back(accepts_[kept[state]]);
    for (std::size_t letter = 0; letter < letters; ++letter) {
      edges.push_back(renamed[partition.block_of(follow(kept[state], letter))]);
      if (edges.back() != state) sinks_[state] = false;
    }
  }
  edges_ = std::move(edges);
  accepts_ = std::move(accepts);
}

Dfa Dfa::at_least(Work& work, std::uint32_t length) {
  return explore(
      work, {}, {0}, [&](const Key& key, char32_t) { return Key{std::min(key[0] + 1, length)}; },
      [&](const Key& key) { return key[0] == length; });
}

Dfa Dfa::one_of(Work& work, std::span<const std::string> words) {
  const Trie trie(work, words);
  return explore(
      work, trie.alphabet, {0}, [&](const Key& key, char32_t code) { return trie.step(key, code); },
      [&](const Key& key) { return trie.ends_word(key); });
}

Dfa Dfa::containing(Work& work, std::span<const std::string> words) {
  const Trie trie(work, words);
  const auto step = [&](const Key& key, char32_t code) {
    if (trie.ends_word(key)) return key;
    Key next = trie.step(key, code);
    next.push_back(0);
    return next;
  };
  return explore(work, trie.alphabet, {0}, step,
                 [&](const Key& key) { return trie.ends_word(key); });
}

Dfa Dfa::operator~() const {
  Dfa opposite = *this;
  opposite.accepts_.flip();
  return opposite;
}

Dfa Dfa::intersect(Work& work, const Dfa& other) const {
  work.spend((edges_.size() + other.edges_.size()) / 8);
  if (is_anything() || other.is_empty()) return other;
  if (other.is_anything() || is_empty()) return *this;
  Alphabet both = alphabet_;
  both.split(work, other.alphabet_);
  const auto step = [&](const Key& key, char32_t code) {
    const State own = next(key[0], code), theirs = other.next(key[1], code);
    return is_dead(own) || other.is_dead(theirs) ? Key{} : Key{own, theirs};
  };
  return explore(work, std::move(both), {kStart, kStart}, step,
                 [&](const Key& key) { return accepts(key[0]) && other.accepts(key[1]); });
}

bool Dfa::matches(Work& work, std::string_view text) const {
  work.spend(1 + text.size());
  const auto codes = decode(text);
  if (!codes) return false;
  State state = kStart;
  for (const char32_t code : *codes) state = next(state, code);
  return accepts(state);
}

}  // namespace larder::gateway::grammar
