// Regular expressions in ECMA-262's syntax, with look-ahead but no look-behind or back-references.
// All here throws a SchemaError that names the place.
#pragma once

#include "services/gateway/grammar/dfa.h"

namespace larder::gateway::grammar {

// The client may check an answer with JavaScript's, Python's or Rust's engine, and those differ:
// Python's \d matches Arabic digits, and its $ matches before a last line break.
enum class Reading {
  kNarrow,  // the texts that all of them accept
  kWide     // the texts that any of them accepts
};

constexpr Reading opposite(Reading reading) {
  return reading == Reading::kNarrow ? Reading::kWide : Reading::kNarrow;
}

// The texts that match as a whole, read narrowly.
Dfa whole_matches(Work& work, std::string_view pattern);
// The texts that have a match somewhere.
Dfa partial_matches(Work& work, std::string_view pattern, Reading reading);

// The texts that match as a whole, in UTF-8.
RuleId regular_expression(Builder& builder, std::string_view pattern);

}  // namespace larder::gateway::grammar
