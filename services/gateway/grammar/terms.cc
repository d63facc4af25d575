#include "services/gateway/grammar/terms.h"

#include <algorithm>
#include <cassert>

#include "services/gateway/grammar/formats.h"
#include "services/gateway/grammar/numbers.h"

namespace larder::gateway::grammar {
namespace {

using enum Term::Kind;

constexpr std::size_t kMaxTerms = 200'000;

std::size_t length_of(const Json& text) {
  return std::ranges::count_if(text.get_ref<const std::string&>(),
                               [](char byte) { return (byte & 0xC0) != 0x80; });
}

// A long double holds any 64-bit integer.
long double exactly(const Json& number) { return number.get<long double>(); }

}  // namespace

chat::JsonTypes type_among_terms(const Json& value) {
  return value.is_number() ? kNumber : chat::JsonTypes{chat::type_of(value)};
}

bool is_before(const Json& left, const Json& right) {
  return left.is_number() && right.is_number() ? exactly(left) < exactly(right) : left < right;
}

Terms::Terms(Work& work) : work_(work) { push({}); }  // kTrue

Literal Terms::push(Term term) {
  if (terms_.size() == kMaxTerms) base::fail<SchemaError>("has too many keywords");
  terms_.push_back(std::move(term));
  return {static_cast<std::uint32_t>(2 * (terms_.size() - 1))};
}

Literal Terms::forward(std::string origin) { return push({.origin = std::move(origin)}); }

Literal Terms::has(const std::string& name, Literal value) { return add({kHas, {value}, name}); }

Literal Terms::add(Term term) {
  if (term.kind == kAll || term.kind == kAny || term.kind == kWhen) {
    const Literal neutral = term.kind == kAny ? kFalse : kTrue;
    std::erase(term.parts, neutral);
    if (term.parts.empty()) return neutral;
    if (term.kind != kWhen && term.parts.size() == 1) return term.parts[0];
  }
  if ((term.kind == kLength || term.kind == kItems || term.kind == kSize) && term.count == 0)
    return kTrue;
  std::string content = fmt::format("{} {} {} {} {}", static_cast<int>(term.kind), term.types,
                                    term.count, term.first, term.end);
  for (const Literal part : term.parts) content += ' ' + std::to_string(part.code);
  for (const Json& value : term.values) content += ',' + value.dump();
  content += ':' + term.text;
  work_.spend(24 + content.size());
  const auto [found, is_new] = by_content_.try_emplace(std::move(content));
  if (is_new) found->second = push(std::move(term));
  return found->second;
}

void Terms::refuse(Literal literal, std::string_view why) const {
  const std::string& origin = (*this)[literal].origin;
  base::fail<SchemaError>("has {}, which {}", origin.empty() ? "a keyword" : origin, why);
}

Dfa Terms::compile(Literal literal, Reading reading) {
  const Term& term = (*this)[literal];
  if (term.kind == kAbove || term.kind == kBelow) {
    const bool is_above = (term.kind == kAbove) != literal.is_negated();
    return numbers_beside(work_, term.values[0], is_above ? Side::kAbove : Side::kBelow,
                          literal.is_negated());
  }
  if (literal.is_negated()) return ~compile(!literal, opposite(reading));
  if (term.kind == kLength) return Dfa::at_least(work_, term.count);
  if (term.kind == kPattern) return partial_matches(work_, term.text, reading);
  if (term.kind == kMultiple) return multiples_of(work_, term.values[0]);
  if (term.kind == kFormat) {
    const auto format = find_format(term.text);
    if (!format) base::fail<SchemaError>("names the unknown format '{:.40}'", term.text);
    return whole_matches(work_, reading == Reading::kNarrow ? format->narrow : format->wide);
  }
  assert(term.kind == kValues);
  std::vector<std::string> words;
  Dfa numbers;
  for (const Json& value : term.values) {
    if (value.is_string()) words.push_back(value.get<std::string>());
    if (value.is_number())
      numbers = numbers.unite(work_, numbers_beside(work_, value, Side::kAt, true));
  }
  return words.empty() ? numbers : Dfa::one_of(work_, words);
}

const Dfa& Terms::texts(Literal literal, Reading reading) {
  const std::pair key{literal.code, reading};
  if (const auto found = automata_.find(key); found != automata_.end()) return found->second;
  try {
    return automata_.emplace(key, compile(literal, reading)).first->second;
  } catch (const SchemaError& error) {
    refuse(literal, error.what());
  }
}

bool Terms::holds(Literal literal, const Json& value, Reading reading) {
  const Work::Level level(work_);
  if (literal.is_negated()) return !holds(!literal, value, opposite(reading));
  const Term& term = (*this)[literal];
  const auto part_holds = [&](Literal part) { return holds(part, value, reading); };
  const bool is_of_types = (term.types & type_among_terms(value)) != 0;
  if (value.is_string()) work_.spend(value.get_ref<const std::string&>().size() / 16);
  switch (term.kind) {
    case kAll: return std::ranges::all_of(term.parts, part_holds);
    case kAny: return std::ranges::any_of(term.parts, part_holds);
    case kWhen: return !is_of_types || std::ranges::all_of(term.parts, part_holds);
    case kType: return is_of_types;
    case kValues:
      return std::binary_search(term.values.begin(), term.values.end(), value, is_before);
    case kLength: return length_of(value) >= term.count;
    case kPattern:
    case kFormat:
      return texts(literal, reading).matches(work_, value.get_ref<const std::string&>()) &&
             (term.kind == kPattern || reading == Reading::kWide ||
              length_of(value) <= find_format(term.text)->most);
    case kAbove: return is_before(term.values[0], value);
    case kBelow: return is_before(value, term.values[0]);
    case kMultiple: return texts(literal, Reading::kNarrow).matches(work_, decimal_text(value));
    default: assert(term.kind == kPrefer || term.kind == kDeclare); return true;
  }
}

}  // namespace larder::gateway::grammar
