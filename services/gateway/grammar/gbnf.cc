#include "services/gateway/grammar/gbnf.h"

#include <algorithm>
#include <map>

#include "services/gateway/grammar/cursor.h"
#include "services/gateway/grammar/regex.h"
#include "services/gateway/grammar/speller.h"

namespace larder::gateway::grammar {
namespace {

constexpr std::size_t kLongestSource = 1'000'000;
constexpr std::uint32_t kLargestCount = 100'000;

// What `%import common.NAME` defines.
constexpr std::pair<std::string_view, std::string_view> kCommonTerminals[] = {
    {"DIGIT", "[0-9]"},
    {"HEXDIGIT", "[0-9a-fA-F]"},
    {"INT", "[0-9]+"},
    {"SIGNED_INT", "[+-]?[0-9]+"},
    {"NUMBER", R"(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)"},
    {"SIGNED_NUMBER", R"([+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)"},
    {"LETTER", "[a-zA-Z]"},
    {"WORD", "[a-zA-Z]+"},
    {"CNAME", R"([a-zA-Z_]\w*)"},
    {"ESCAPED_STRING", R"("([^"\\\n]|\\.)*")"},
    {"NEWLINE", R"((\r?\n)+)"},
    {"WS_INLINE", R"([ \t]+)"},
    {"WS", R"([ \t\f\r\n]+)"}};

struct Expression {
  enum class Kind { kTerminal, kName, kInOrder, kOneOf, kRepeated };

  Kind kind = Kind::kInOrder;
  std::vector<Expression> parts;
  std::uint32_t id = 0;     // a terminal's rule, or a name's definition
  std::uint32_t least = 1;  // of a terminal, 0 if it matches the empty text
  std::uint32_t most = 1;
};

using enum Expression::Kind;

struct Definition {
  std::string name;
  std::optional<Expression> body;  // a choice of sequences
};

Expression repeated(Expression part, std::uint32_t least, std::uint32_t most) {
  Expression repeat{kRepeated, {}, 0, least, most};
  repeat.parts.push_back(std::move(part));
  return repeat;
}

class GbnfParser : Cursor {
 public:
  GbnfParser(Builder& builder, std::u32string source)
      : Cursor{std::move(source)}, b_(builder), speller_(builder, Speller::Style::kBare) {}

  // The first is the one to start at.
  std::vector<Definition> parse() {
    // A comment of Lark's is none of GBNF's, but the first rule has not told them apart yet.
    is_lark_ = true;
    skip_space();
    const std::size_t start = at_;
    is_lark_ = false;
    is_lark_ = !definition_head();
    at_ = start;
    id_of(is_lark_ ? "start" : "root");
    for (; !at_end(); skip_space()) {
      if (is_lark_ && eat(U"%")) {
        directive();
        continue;
      }
      const auto name = definition_head();
      if (!name) fail("something other than a rule's definition");
      define(*name, alternatives());
    }
    for (const Definition& definition : definitions_) {
      if (!definition.body) base::fail<SchemaError>("lacks the rule '{:.60}'", definition.name);
    }
    return std::move(definitions_);
  }

 private:
  [[noreturn]] void fail(std::string_view what) const {
    const std::u32string_view before = std::u32string_view(text_).substr(0, at_);
    base::fail<SchemaError>("has {} at line {}, column {}", what,
                            std::ranges::count(before, '\n') + 1, at_ - before.rfind('\n'));
  }

  char32_t take() {
    if (at_end()) fail("an unexpected end");
    return text_[at_++];
  }

  void skip_space() {
    while (eat(U" ") || eat(U"\t") || eat(U"\r") || eat(U"\n") || sees(U"#") ||
           (is_lark_ && sees(U"//"))) {
      if (sees(U"#") || (is_lark_ && sees(U"//")))
        at_ = std::min(text_.find_first_of(U"\r\n", at_), text_.size());
    }
  }

  // After any white space.
  bool eat_sign(std::u32string_view sign) {
    skip_space();
    return eat(sign);
  }

  std::string word() {
    std::string name;
    while (peek() < 0x80 && (std::isalnum(static_cast<int>(peek())) != 0 || peek() == '_' ||
                             (!is_lark_ && peek() == '-')))
      name += static_cast<char>(take());
    return name;
  }

  std::optional<std::uint32_t> number() {
    skip_space();
    std::optional<std::uint32_t> value;
    while (peek() >= '0' && peek() <= '9') {
      value = value.value_or(0) * 10 + take() - '0';
      if (*value > kLargestCount) fail(fmt::format("a count above {}", kLargestCount));
    }
    return value;
  }

  // Takes nothing unless a definition starts here. That, and no line break, is what ends a rule.
  std::optional<std::string> definition_head() {
    const std::size_t start = at_;
    if (is_lark_ && !eat(U"?")) eat(U"!");
    std::string name = word();
    if (is_lark_ && eat(U".")) number();  // a priority
    if (!name.empty() && eat_sign(is_lark_ ? U":" : U"::=")) return name;
    at_ = start;
    return std::nullopt;
  }

  bool sees_definition() {
    const std::size_t start = at_;
    const bool found = definition_head() || (is_lark_ && sees(U"%"));
    at_ = start;
    return found;
  }

  std::uint32_t id_of(const std::string& name) {
    const auto [found, is_new] = ids_.try_emplace(name, definitions_.size());
    if (is_new) definitions_.push_back({name});
    return found->second;
  }

  // As in llama.cpp, the last definition of a name holds.
  void define(const std::string& name, Expression body) {
    const std::uint32_t id = id_of(name);
    definitions_[id].body = std::move(body);
  }

  void directive() {
    if (const std::string name = word(); name != "import" || !eat_sign(U"common."))
      fail(fmt::format("the directive '%{:.20}', of which only '%import common' is supported,",
                       name));
    const std::string name = word();
    const auto* const common =
        std::ranges::find(kCommonTerminals, name, [](const auto& entry) { return entry.first; });
    if (common == std::end(kCommonTerminals)) fail("an import that is not supported");
    const bool is_renamed = eat_sign(U"->");
    skip_space();
    define(is_renamed ? word() : name, {kOneOf, {{kInOrder, {pattern(common->second)}}}});
  }

  Expression alternatives() {
    const Work::Level level(b_.work());
    Expression choice{kOneOf};
    do {
      Expression& sequence = choice.parts.emplace_back();
      for (skip_space();
           !at_end() && !sees(U"|") && !sees(U")") && !sees(U"]") && !sees_definition();
           skip_space()) {
        if (is_lark_ && eat(U"->")) {  // a name for the parse tree
          skip_space();
          word();
        } else {
          sequence.parts.push_back(with_counts(atom()));
        }
      }
    } while (eat(U"|"));
    return choice;
  }

  std::optional<std::pair<std::uint32_t, std::uint32_t>> counts() {
    skip_space();
    if (sees(U"?") && sees_definition()) return std::nullopt;
    if (eat(U"*")) return {{0, kUnbounded}};
    if (eat(U"+")) return {{1, kUnbounded}};
    if (eat(U"?")) return {{0, 1}};
    if (!eat(is_lark_ ? U"~" : U"{")) return std::nullopt;
    const auto least = number(), most = eat_sign(is_lark_ ? U".." : U",") ? number() : least;
    if ((!least && !most) || (!is_lark_ && !eat_sign(U"}")) || (most && least > most))
      fail("a bad count");
    return {{least.value_or(0), most.value_or(kUnbounded)}};
  }

  Expression with_counts(Expression part) {
    constexpr int kMostInARow = 4;
    int in_a_row = 0;
    while (const auto range = counts()) {
      if (++in_a_row > kMostInARow) fail("too many quantifiers in a row");
      part = repeated(std::move(part), range->first, range->second);
    }
    return part;
  }

  Expression enclosed(std::u32string_view closer) {
    Expression inside = alternatives();
    if (!eat(closer)) fail("a group that is not closed");
    return inside;
  }

  Expression atom() {
    b_.work().spend(40);
    if (eat(U"(")) return enclosed(U")");
    if (eat(U"[")) return is_lark_ ? repeated(enclosed(U"]"), 0, 1) : bracketed();
    if (sees(U"\"") || sees(U"'")) return literal();
    if (is_lark_ && eat(U"/")) return slashed();
    if (eat(U".")) return {kTerminal, {}, speller_.character(~CharSet())};
    if (sees(U"<") || sees(U"!<")) fail("a token, which is not supported (quote its text),");
    const std::string name = word();
    if (name.empty()) fail("an unexpected character");
    return {kName, {}, id_of(name)};
  }

  char32_t character() {
    if (!eat(U"\\")) return take();
    constexpr std::u32string_view kLetters = U"fnrt\\\"'[]-^/", kMeant = U"\f\n\r\t\\\"'[]-^/";
    const char32_t letter = take();
    if (kLetters.find(letter) != kLetters.npos) return kMeant[kLetters.find(letter)];
    if (letter != 'x' && letter != 'u' && letter != 'U') fail("an unknown escape");
    char32_t code = 0;
    for (int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8; digits > 0; --digits) {
      const std::size_t digit =
          std::u32string_view(U"0123456789abcdef0123456789ABCDEF").find(take());
      if (digit == std::u32string_view::npos) fail("a bad hexadecimal escape");
      code = code * 16 + digit % 16;
    }
    if (code > kLastCode) fail("an escape beyond Unicode");
    return code;
  }

  Expression bracketed() {
    const bool is_negated = eat(U"^");
    std::vector<CharSet::Range> ranges;
    while (!eat(U"]")) {
      const char32_t first = character();
      const char32_t last = !sees(U"-]") && eat(U"-") ? character() : first;
      if (first <= last) ranges.push_back({first, last});
    }
    const CharSet set(std::move(ranges));
    return {kTerminal, {}, speller_.character(is_negated ? ~set : set)};
  }

  std::u32string quoted() {
    std::u32string codes;
    for (const std::u32string quote{take()}; !eat(quote);) codes += character();
    return codes;
  }

  Expression literal() {
    const std::u32string codes = quoted();
    if (is_lark_ && codes.size() == 1 && eat(U"..")) {
      const std::u32string last = quoted();
      if (last.size() != 1 || last[0] < codes[0]) fail("a bad range");
      return {kTerminal, {}, speller_.character({codes[0], last[0]})};
    }
    const std::uint32_t least = codes.empty() ? 0 : 1;
    if (!is_lark_ || !eat(U"i")) return {kTerminal, {}, b_.text(encode(codes)), least};
    std::vector<RuleId> characters;
    for (const char32_t code : codes) {
      b_.work().spend(1000);
      characters.push_back(speller_.character(with_both_cases({code, code})));
    }
    return {kTerminal, {}, b_.sequence(std::move(characters)), least};
  }

  Expression slashed() {
    std::u32string codes;
    while (!eat(U"/")) {
      if (sees(U"\\")) codes += take();
      codes += take();
    }
    return pattern(fmt::format("(?{}:{})", word(), encode(codes)));
  }

  Expression pattern(std::string_view regex) try {
    const Dfa dfa = whole_matches(b_.work(), regex);
    return {kTerminal, {}, speller_.texts(dfa), dfa.accepts(Dfa::kStart) ? 0U : 1U};
  } catch (const SchemaError& error) {
    fail(fmt::format("a pattern that {},", error.what()));
  }

  Builder& b_;
  Speller speller_;
  bool is_lark_ = false;
  std::map<std::string, std::uint32_t> ids_;
  std::vector<Definition> definitions_;
};

// `a ::= a x | y` becomes `a ::= y x*`.
Expression without_direct_recursion(Expression body, std::uint32_t id) {
  Expression heads{kOneOf}, tails{kOneOf};
  for (Expression& option : body.parts) {
    const bool recurs =
        !option.parts.empty() && option.parts[0].kind == kName && option.parts[0].id == id;
    if (recurs) option.parts.erase(option.parts.begin());
    (recurs ? tails : heads).parts.push_back(std::move(option));
  }
  if (tails.parts.empty()) return heads;
  return {kInOrder, {std::move(heads), repeated(std::move(tails), 0, kUnbounded)}};
}

// The matcher would never come to a byte in a rule that can begin with itself.
class RecursionCheck {
 public:
  RecursionCheck(Work& work, const std::vector<Definition>& definitions)
      : work_(work), definitions_(definitions), marks_(definitions.size()) {
    for (std::uint32_t id = 0; id < definitions.size(); ++id) may_be_empty({kName, {}, id});
  }

 private:
  enum class Mark { kUnseen, kEntered, kMayBeEmpty, kNeverEmpty };

  // It visits every name that `expression` can begin with.
  bool may_be_empty(const Expression& expression) {
    const Work::Level level(work_);
    const auto is_empty = [&](const Expression& part) { return may_be_empty(part); };
    switch (expression.kind) {
      case kTerminal: return expression.least == 0;
      case kInOrder: return std::ranges::all_of(expression.parts, is_empty);
      case kOneOf: return std::ranges::count_if(expression.parts, is_empty) > 0;
      case kRepeated: return is_empty(expression.parts[0]) || expression.least == 0;
      case kName: break;
    }
    const Definition& definition = definitions_[expression.id];
    Mark& mark = marks_[expression.id];
    if (mark == Mark::kEntered)
      base::fail<SchemaError>("has indirect left recursion in the rule '{:.60}'", definition.name);
    if (mark == Mark::kUnseen) {
      mark = Mark::kEntered;
      mark = is_empty(*definition.body) ? Mark::kMayBeEmpty : Mark::kNeverEmpty;
    }
    return mark == Mark::kMayBeEmpty;
  }

  Work& work_;
  const std::vector<Definition>& definitions_;
  std::vector<Mark> marks_;
};

RuleId rule_of(Builder& builder, const Expression& expression, const std::vector<RuleId>& named) {
  std::vector<RuleId> parts;
  parts.reserve(expression.parts.size());
  for (const Expression& part : expression.parts) parts.push_back(rule_of(builder, part, named));
  switch (expression.kind) {
    case kName: return named[expression.id];
    case kInOrder: return builder.sequence(std::move(parts));
    case kOneOf: return builder.choice(std::move(parts));
    case kRepeated: return builder.repeat(parts[0], expression.least, expression.most);
    case kTerminal: break;
  }
  return expression.id;
}

}  // namespace

RuleId user_grammar(Builder& builder, std::string_view source) {
  if (source.size() > kLongestSource)
    base::fail<SchemaError>("is longer than {} bytes", kLongestSource);
  auto codes = decode(source);
  if (!codes) base::fail<SchemaError>("is not UTF-8");
  std::vector<Definition> definitions = GbnfParser(builder, std::move(*codes)).parse();
  std::vector<RuleId> named;
  for (Definition& definition : definitions) {
    definition.body = without_direct_recursion(std::move(*definition.body), named.size());
    named.push_back(builder.forward());
  }
  const RecursionCheck check(builder.work(), definitions);
  for (std::size_t id = 0; id < named.size(); ++id)
    builder.add_option(named[id], rule_of(builder, *definitions[id].body, named));
  return named[0];
}

}  // namespace larder::gateway::grammar
