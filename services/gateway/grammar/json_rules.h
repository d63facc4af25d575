// JSON's own syntax. White space and digits are bounded, so that a model cannot pad for ever. One
// compilation owns it, on one thread.
#pragma once

#include "services/gateway/grammar/builder.h"

namespace larder::gateway::grammar {

class JsonRules {
 public:
  explicit JsonRules(Builder& builder);

  RuleId string(std::uint32_t least, std::uint32_t most) const;
  RuleId member(RuleId key, RuleId value) const;
  // `inside` is empty, or items with commas between them.
  RuleId enclose(std::string_view brackets, RuleId inside) const;

  // `space` may be empty, and `comma` ends in it.
  RuleId space, comma, digit, character, integer, number, any, any_array, any_object;

 private:
  Builder& b_;
};

}  // namespace larder::gateway::grammar
