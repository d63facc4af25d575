// Turns sets of code points, and automata over them, into rules over bytes. One compilation owns
// it, on one thread.
#pragma once

#include <map>

#include "services/gateway/grammar/dfa.h"

namespace larder::gateway::grammar {

class Speller {
 public:
  enum class Style {
    kBare,  // UTF-8
    kJson   // the inside of a JSON string, with escapes only where JSON needs them
  };

  Speller(Builder& builder, Style style) : b_(builder), style_(style) {}

  RuleId character(const CharSet& set);
  // The automaton's texts of at most `most` characters.
  RuleId texts(const Dfa& dfa, std::uint32_t most = kUnbounded);

 private:
  RuleId bytes(const CharSet& set, char32_t base, int first_byte, int count, int tail_bytes);
  RuleId escapes(const CharSet& set);

  Builder& b_;
  Style style_;
  std::map<CharSet, RuleId> spelt_;
};

}  // namespace larder::gateway::grammar
