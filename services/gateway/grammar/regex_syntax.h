// A regular expression as a tree.
#pragma once

#include "services/gateway/grammar/regex.h"

namespace larder::gateway::grammar {

struct Regex {
  enum class Kind { kSet, kSequence, kChoice, kRepeat, kStart, kEnd, kAhead, kNotAhead };

  Kind kind = Kind::kSequence;
  std::vector<Regex> parts;
  CharSet set;
  std::uint32_t least = 0;
  std::uint32_t most = 0;
};

Regex parse_regex(Work& work, std::string_view pattern, Reading reading);

}  // namespace larder::gateway::grammar
