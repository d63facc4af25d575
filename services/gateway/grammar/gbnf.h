// A grammar that the user wrote: llama.cpp's GBNF, or the core of Lark's notation.
#pragma once

#include "services/gateway/grammar/builder.h"

namespace larder::gateway::grammar {

// Throws a SchemaError that names the line or the rule.
RuleId user_grammar(Builder& builder, std::string_view source);

}  // namespace larder::gateway::grammar
