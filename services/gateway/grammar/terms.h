// A JSON schema as a formula: a few kinds of statement about one value, and their negations. Every
// keyword is one of those, so `maxLength: 3` is "not at least 4 characters long". One compilation
// owns it, on one thread.
#pragma once

#include <deque>
#include <map>
#include <nlohmann/json.hpp>

#include "services/gateway/chat/json_types.h"
#include "services/gateway/grammar/regex.h"

namespace larder::gateway::grammar {

using Json = nlohmann::ordered_json;

// Here an integer is a number that is a multiple of 1.
inline constexpr chat::JsonTypes kNumber = chat::kInteger | chat::kFraction;
inline constexpr chat::JsonTypes kTypes[] = {chat::kNull,   chat::kBoolean, kNumber,
                                             chat::kString, chat::kArray,   chat::kObject};

// A term, or its negation.
struct Literal {
  auto operator<=>(const Literal&) const = default;
  Literal operator!() const { return {code ^ 1}; }
  bool is_negated() const { return (code & 1) != 0; }

  std::uint32_t code = 0;
};

inline constexpr Literal kTrue{0}, kFalse{1};

struct Term {
  enum class Kind : std::uint8_t {
    kAll,   // of the parts hold
    kAny,   // of the parts holds
    kWhen,  // the value is of none of `types`, or all the parts hold
    // These two always hold, and only narrow what is generated.
    kPrefer,   // a value for which the parts hold
    kDeclare,  // an object, with no names but those that the schema mentions or explicitly allows
    kType,     // one of `types`
    kValues,   // one of `values`, which are sorted, and all of the one scalar type in `types`
    // Each of the rest stands in a kWhen for its type.
    kLength,    // at least `count` characters
    kPattern,   // `text`
    kFormat,    // `text`
    kAbove,     // values[0]
    kBelow,     // values[0]
    kMultiple,  // of values[0]
    kItems,     // the part holds for at least `count` items from place `first` to before `end`
    kUnique,
    kSize,  // at least `count` members
    kHas,   // a member named `text`, for which the part holds
    // For each member whose name parts[0] holds for, parts[1] holds. Among the names that the
    // schema does not mention, parts[2] is the same as parts[0].
    kMembers,
  };

  Kind kind = Kind::kAll;
  std::vector<Literal> parts;
  std::string text;
  std::vector<Json> values;
  chat::JsonTypes types = 0;
  std::uint32_t count = 0;
  std::uint32_t first = 0;
  std::uint32_t end = kUnbounded;
  std::string origin;  // for errors, such as "'pattern' at #/properties/zip"
};

class Terms {
 public:
  explicit Terms(Work& work);

  // Equal terms get one literal.
  Literal add(Term term);
  Literal all(std::vector<Literal> parts) { return add({Term::Kind::kAll, std::move(parts)}); }
  Literal has(const std::string& name, Literal value);
  Literal whole() { return add({.kind = Term::Kind::kMultiple, .values = {Json(1)}}); }
  // For recursion: a term that may be used before it is defined.
  Literal forward(std::string origin);
  void define(Literal forward, Literal meaning) { terms_[forward.code / 2].parts = {meaning}; }
  // The reference stays valid.
  const Term& operator[](Literal literal) const { return terms_[literal.code / 2]; }

  // `value` is neither an array nor an object.
  bool holds(Literal literal, const Json& value, Reading reading);
  // The texts of the strings or numbers for which a literal about those holds. A format's limit on
  // the length is left to the caller.
  const Dfa& texts(Literal literal, Reading reading = Reading::kNarrow);

  [[noreturn]] void refuse(Literal literal, std::string_view why) const;
  Work& work() { return work_; }

 private:
  Literal push(Term term);
  Dfa compile(Literal literal, Reading reading);

  Work& work_;
  std::deque<Term> terms_;
  std::map<std::string, Literal> by_content_;
  std::map<std::pair<std::uint32_t, Reading>, Dfa> automata_;
};

// The order of a kValues, in which 1 equals 1.0.
bool is_before(const Json& left, const Json& right);
// One of kTypes.
chat::JsonTypes type_among_terms(const Json& value);

}  // namespace larder::gateway::grammar
