// Sets of numbers, as automata over their decimal texts. Those have no exponent. Only for the texts
// of plain_numbers() do the others give the right answer.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "services/gateway/grammar/dfa.h"

namespace larder::gateway::grammar {

// A double tells any two numbers of so many digits apart.
inline constexpr std::uint32_t kExactDigits = 15;

// The shortest text that is read as `number`.
std::string decimal_text(const nlohmann::ordered_json& number);

// With no negative zero, and with at most kExactDigits before a point.
Dfa plain_numbers(Work& work, bool with_fractions);

enum class Side { kBelow, kAt, kAbove };
// Those that stay on that side of `bound`, or at it if `or_at`, once they are rounded to a double.
Dfa numbers_beside(Work& work, const nlohmann::ordered_json& bound, Side side, bool or_at);
// `factor` is positive.
Dfa multiples_of(Work& work, const nlohmann::ordered_json& factor);

}  // namespace larder::gateway::grammar
