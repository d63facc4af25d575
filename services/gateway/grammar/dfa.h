// Minimal deterministic finite automata over code points. Patterns, formats, numeric bounds and
// property names all become these, so that they can be intersected and negated.
#pragma once

#include <functional>
#include <span>

#include "services/gateway/grammar/builder.h"
#include "services/gateway/grammar/char_set.h"

namespace larder::gateway::grammar {

// A partition of the code points into letters, within which an automaton tells none apart.
class Alphabet {
 public:
  void split(Work& work, const CharSet& set);
  void split(Work& work, const Alphabet& other);
  // Each of `codes` becomes a letter.
  void single_out(Work& work, std::u32string codes);

  std::size_t size() const { return samples_.size(); }
  char32_t sample(std::size_t letter) const { return samples_[letter]; }
  std::uint32_t letter_of(char32_t code) const;
  // The code points of each letter.
  std::vector<std::vector<CharSet::Range>> ranges() const;

 private:
  struct Run {
    char32_t first = 0;
    std::uint32_t letter = 0;
  };

  void split(Work& work, const std::vector<Run>& other);

  std::vector<Run> runs_{Run{}};
  std::vector<char32_t> samples_{0};
};

// Whatever makes one throws a SchemaError if it would be too large.
class Dfa {
 public:
  using State = std::uint32_t;
  static constexpr State kStart = 0;
  static constexpr std::size_t kMaxStates = 50'000;
  static constexpr std::size_t kMaxEdges = 2'000'000;

  // A state of the machine that explore() follows. The empty key is the one that accepts nothing.
  using Key = std::vector<std::uint32_t>;
  using Step = std::function<Key(const Key&, char32_t)>;
  using Accepts = std::function<bool(const Key&)>;

  static Dfa explore(Work& work, Alphabet alphabet, const Key& start, const Step& step,
                     const Accepts& accepts);
  static Dfa anything() { return ~Dfa(); }
  static Dfa at_least(Work& work, std::uint32_t length);
  // These two pass over words that are not UTF-8.
  static Dfa one_of(Work& work, std::span<const std::string> words);
  static Dfa containing(Work& work, std::span<const std::string> words);

  Dfa operator~() const;
  Dfa intersect(Work& work, const Dfa& other) const;
  Dfa unite(Work& work, const Dfa& other) const { return ~(~*this).intersect(work, ~other); }

  const Alphabet& alphabet() const { return alphabet_; }
  std::size_t size() const { return accepts_.size(); }
  State follow(State state, std::size_t letter) const {
    return edges_[state * alphabet_.size() + letter];
  }
  State next(State state, char32_t code) const { return follow(state, alphabet_.letter_of(code)); }
  bool accepts(State state) const { return accepts_[state]; }
  // Whether no text leads away from it, so that all that follows is accepted, or none is.
  bool is_sink(State state) const { return sinks_[state]; }
  bool is_dead(State state) const { return is_sink(state) && !accepts(state); }
  bool is_empty() const { return is_dead(kStart); }
  bool is_anything() const { return is_sink(kStart) && accepts(kStart); }
  bool matches(Work& work, std::string_view text) const;

 private:
  void minimise(Work& work);

  // As constructed, it accepts nothing.
  Alphabet alphabet_;
  std::vector<State> edges_{kStart};  // [state][letter]
  std::vector<bool> accepts_{false};
  std::vector<bool> sinks_{true};
};

}  // namespace larder::gateway::grammar
