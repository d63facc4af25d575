#include "services/gateway/grammar/json_rules.h"

#include "services/gateway/grammar/speller.h"

namespace larder::gateway::grammar {
namespace {

constexpr std::uint32_t kWidestIndent = 64;
constexpr std::uint32_t kMostDigits = 20;

// A surrogate comes only in a pair, which counts as one character.
RuleId escape(Builder& b) {
  const RuleId hex = b.byte("09afAF"), d = b.byte("ddDD");
  const RuleId code = b.choice(
      {b.sequence({b.byte("09acefACEF"), hex, hex, hex}), b.sequence({d, b.byte("07"), hex, hex}),
       b.sequence({d, b.byte("89abAB"), hex, hex, b.text("\\u"), d, b.byte("cfCF"), hex, hex})});
  return b.sequence(
      {b.text("\\"), b.choice({b.byte(R"(""\\//bbffnnrrtt)"), b.sequence({b.text("u"), code})})});
}

}  // namespace

JsonRules::JsonRules(Builder& builder) : b_(builder) {
  const RuleId indent = b_.repeat(b_.byte("  \t\t"), 0, kWidestIndent);
  space = b_.optional(b_.choice({b_.text(" "), b_.sequence({b_.text("\n"), indent})}));
  comma = b_.sequence({b_.text(","), space});
  digit = b_.byte("09");
  character = b_.choice({b_.byte(" !#[]\x7F"), escape(b_),
                         Speller(b_, Speller::Style::kBare).character({0x80, kLastCode})});
  const RuleId positive = b_.sequence({b_.byte("19"), b_.repeat(digit, 0, kMostDigits - 1)});
  integer = b_.sequence({b_.optional(b_.text("-")), b_.choice({b_.text("0"), positive})});
  const RuleId fraction = b_.sequence({b_.text("."), b_.repeat(digit, 1, kMostDigits)});
  const RuleId exponent =
      b_.sequence({b_.byte("eeEE"), b_.optional(b_.byte("++--")), b_.repeat(digit, 1, 2)});
  number = b_.sequence({integer, b_.optional(fraction), b_.optional(exponent)});

  any = b_.forward();
  const RuleId text = string(0, kUnbounded);
  any_array = enclose("[]", b_.list(any, comma, 0, kUnbounded));
  any_object = enclose("{}", b_.list(member(text, any), comma, 0, kUnbounded));
  for (const RuleId option :
       {number, b_.text("true"), b_.text("false"), b_.text("null"), text, any_array, any_object})
    b_.add_option(any, option);
}

RuleId JsonRules::string(std::uint32_t least, std::uint32_t most) const {
  const RuleId quote = b_.text("\"");
  return b_.sequence({quote, b_.repeat(character, least, most), quote});
}

RuleId JsonRules::member(RuleId key, RuleId value) const {
  return b_.sequence({key, b_.text(":"), space, value});
}

RuleId JsonRules::enclose(std::string_view brackets, RuleId inside) const {
  return b_.sequence(
      {b_.text(brackets.substr(0, 1)), space, inside, space, b_.text(brackets.substr(1))});
}

}  // namespace larder::gateway::grammar
