#include "services/gateway/grammar/regex_syntax.h"

#include <algorithm>

#include "services/gateway/grammar/cursor.h"

namespace larder::gateway::grammar {
namespace {

using enum Regex::Kind;

constexpr std::size_t kLongestPattern = 100'000;
constexpr std::size_t kDeepestGroup = 100;

// A class of characters as ECMA-262 reads it, and as the engines that know Unicode may.
struct Class {
  Class operator~() const { return {~ecma, ~unicode}; }
  Class operator|(const Class& other) const { return {ecma | other.ecma, unicode | other.unicode}; }

  CharSet ecma, unicode;
};

Class plain(const CharSet& set) { return {set, set}; }

Class digits() { return {{'0', '9'}, *unicode_category("Nd")}; }

Class word_characters() {
  // Rust also counts the joiners and the letters in circles and squares.
  static const CharSet kUnicode = *unicode_category("L") | *unicode_category("M") |
                                  *unicode_category("N") | *unicode_category("Pc") |
                                  CharSet({{0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F189}});
  return {CharSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}), kUnicode};
}

Class white_space() {
  const CharSet both = *unicode_category("Z") | CharSet('\t', '\r');
  return {both | CharSet(0xFEFF, 0xFEFF), both | CharSet({{0x1C, 0x1F}, {0x85, 0x85}})};
}

bool is_letter(char32_t code) { return (code | 0x20) >= 'a' && (code | 0x20) <= 'z'; }

class RegexParser : Cursor {
 public:
  RegexParser(Work& work, std::u32string pattern, Reading reading)
      : Cursor{std::move(pattern)}, work_(work), mode_{reading} {}

  Regex parse() {
    Regex regex = alternatives();
    if (!at_end()) fail("an unmatched ')'");
    return regex;
  }

 private:
  // What a group inherits, and may change for itself.
  struct Mode {
    Reading reading;
    bool ignores_case = false;
    bool dot_matches_all = false;
    std::size_t depth = 0;
  };

  [[noreturn]] void fail(std::string_view what) const {
    base::fail<SchemaError>("has {} at character {}", what, at_);
  }

  char32_t take() {
    if (at_end()) fail("an unexpected end");
    return text_[at_++];
  }

  std::string take_until(char32_t end) {
    std::u32string word;
    for (char32_t code = take(); code != end; code = take()) word += code;
    return encode(word);
  }

  Regex alternatives() {
    Regex choice{kChoice};
    do {
      Regex& sequence = choice.parts.emplace_back();
      while (!at_end() && !sees(U"|") && !sees(U")")) sequence.parts.push_back(repeated(atom()));
    } while (eat(U"|"));
    return choice;
  }

  std::optional<std::uint32_t> number() {
    if (!is_digit(peek())) return std::nullopt;
    std::uint64_t value = 0;
    while (is_digit(peek()))
      value = std::min<std::uint64_t>(value * 10 + take() - '0', kUnbounded - 1);
    return value;
  }

  // A brace that opens no count is an ordinary character.
  std::optional<std::pair<std::uint32_t, std::uint32_t>> counts() {
    if (eat(U"*")) return {{0, kUnbounded}};
    if (eat(U"+")) return {{1, kUnbounded}};
    if (eat(U"?")) return {{0, 1}};
    const std::size_t start = at_;
    if (!eat(U"{")) return std::nullopt;
    const auto least = number(), most = eat(U",") ? number() : least;
    if ((least || most) && eat(U"}")) return {{least.value_or(0), most.value_or(kUnbounded)}};
    at_ = start;
    return std::nullopt;
  }

  Regex repeated(Regex part) {
    const auto range = counts();
    if (!range) return part;
    if (range->first > range->second) fail("a count that runs backwards");
    if (eat(U"+")) fail("a possessive quantifier, which is not supported,");
    eat(U"?");  // laziness does not change which texts match
    Regex repeat{kRepeat, {}, {}, range->first, range->second};
    repeat.parts.push_back(std::move(part));
    return repeat;
  }

  Regex set_of(const Class& both) {
    CharSet set =
        mode_.reading == Reading::kNarrow ? both.ecma & both.unicode : both.ecma | both.unicode;
    // The tree keeps the set, so this also bounds its memory, to about 20 MB.
    work_.spend(8 + both.unicode.ranges().size() + 24 * set.ranges().size());
    return {kSet, {}, std::move(set)};
  }

  Class cased(const Class& both) {
    if (!mode_.ignores_case) return both;
    work_.spend(2000);
    return {with_both_cases(both.ecma), with_both_cases(both.unicode)};
  }

  Regex end() const {
    if (mode_.reading == Reading::kNarrow) return {kEnd};
    const Regex line_break{kRepeat, {{kSet, {}, {'\n', '\n'}}}, {}, 0, 1};
    return {kAhead, {{kSequence, {line_break, {kEnd}}}}};
  }

  Regex atom() {
    if (counts()) fail("a quantifier with nothing to repeat");
    if (eat(U"^") || eat(U"\\A")) return {kStart};
    if (eat(U"$")) return end();
    if (eat(U"\\Z") || eat(U"\\z")) return {kEnd};
    if (eat(U"(")) return group();
    if (eat(U"[")) return set_of(bracketed());
    if (eat(U".")) {
      const CharSet line_feed('\n', '\n'), others({{'\r', '\r'}, {0x2028, 0x2029}});
      return set_of(~(mode_.dot_matches_all ? Class{} : Class{line_feed | others, line_feed}));
    }
    if (eat(U"\\b") || eat(U"\\B")) fail("a word boundary, which is not supported,");
    if (const auto named = named_class()) return set_of(*named);
    const char32_t code = character();
    return set_of(cased(plain({code, code})));
  }

  Regex group() {
    if (eat(U"?<=") || eat(U"?<!")) fail("a look-behind, which is not supported,");
    const Mode outer = mode_;
    if (++mode_.depth > kDeepestGroup) fail("groups that are nested too deeply");
    Regex group{eat(U"?=") ? kAhead : eat(U"?!") ? kNotAhead : kSequence};
    if (group.kind == kNotAhead) mode_.reading = opposite(mode_.reading);
    if (group.kind == kSequence && (eat(U"?<") || eat(U"?P<"))) {
      take_until('>');
    } else if (group.kind == kSequence && eat(U"?")) {
      for (char32_t flag = take(); flag != ':'; flag = take()) {
        if (flag == ')') {  // the flags hold for the rest of the outer group
          --mode_.depth;
          return group;
        }
        if (flag != 'i' && flag != 's') fail("a kind of group that is not supported");
        (flag == 'i' ? mode_.ignores_case : mode_.dot_matches_all) = true;
      }
    }
    group.parts.push_back(alternatives());
    if (!eat(U")")) fail("a group that is not closed");
    mode_ = outer;
    return group;
  }

  Class bracketed() {
    const bool is_negated = eat(U"^");
    Class named;
    std::vector<CharSet::Range> ranges;
    while (!eat(U"]")) {
      if (at_end()) fail("a class that is not closed");
      if (sees(U"[:") && is_letter(text_[at_ + 2])) fail("a POSIX class, which is not supported,");
      if (const auto more = named_class()) {
        named = named | *more;
        work_.spend(named.unicode.ranges().size());
        continue;
      }
      const char32_t first = character();
      ranges.push_back({first, first});
      if (sees(U"-]") || !eat(U"-")) continue;
      if (const auto more = named_class()) {
        named = named | *more | plain({'-', '-'});
        continue;
      }
      ranges.back().last = character();
      if (ranges.back().last < first) fail("a range that runs backwards");
    }
    const Class all = named | cased(plain(CharSet(std::move(ranges))));
    return is_negated ? ~all : all;
  }

  std::optional<Class> named_class() {
    if (peek() != '\\') return std::nullopt;
    const char32_t letter = text_[at_ + 1], lower = letter | 0x20;
    if (lower != 'd' && lower != 'w' && lower != 's' && lower != 'p') return std::nullopt;
    at_ += 2;
    const Class named = lower == 'd'   ? digits()
                        : lower == 'w' ? word_characters()
                        : lower == 's' ? white_space()
                                       : property();
    work_.spend(named.unicode.ranges().size());
    return letter == lower ? named : ~named;
  }

  Class property() {
    const std::string name = eat(U"{") ? take_until('}') : encode(std::u32string{take()});
    const auto set = unicode_category(name);
    if (!set) fail(fmt::format("the Unicode property '{:.40}', which is not supported,", name));
    return cased(plain(*set));
  }

  char32_t hex_digit() {
    const char32_t code = take(), lower = code | 0x20;
    if (!is_digit(code) && (lower < 'a' || lower > 'f')) fail("a bad hexadecimal escape");
    return is_digit(code) ? code - '0' : lower - 'a' + 10;
  }

  // So many digits, or any number of them in braces.
  char32_t hexadecimal(int digits) {
    const bool is_braced = eat(U"{");
    char32_t code = 0;
    while (is_braced ? !eat(U"}") : digits-- > 0) {
      code = code * 16 + hex_digit();
      if (code > kLastCode) fail("an escape beyond Unicode");
    }
    return code;
  }

  char32_t character() {
    if (!eat(U"\\")) return take();
    constexpr std::u32string_view kLetters = U"bfnrtv", kMeant = U"\b\f\n\r\t\v";
    const char32_t code = take();
    if (kLetters.find(code) != kLetters.npos) return kMeant[kLetters.find(code)];
    if (code == '0' && !is_digit(peek())) return 0;
    if (code == 'c' && is_letter(peek())) return take() % 32;
    if (code == 'x' || code == 'U') return hexadecimal(code == 'x' ? 2 : 8);
    if (code == 'u') {
      const char32_t high = hexadecimal(4);
      const std::size_t after = at_;
      const char32_t low = high >> 10 == 0xD800 >> 10 && eat(U"\\u") ? hexadecimal(4) : 0;
      if (low >> 10 == 0xDC00 >> 10) return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
      at_ = after;
      return high;
    }
    if (is_digit(code) || code == 'k') fail("a back-reference, which is not supported,");
    if (is_letter(code)) fail("an unknown escape");
    return code;
  }

  Work& work_;
  Mode mode_;
};

}  // namespace

Regex parse_regex(Work& work, std::string_view pattern, Reading reading) {
  if (pattern.size() > kLongestPattern)
    base::fail<SchemaError>("is longer than {} bytes", kLongestPattern);
  auto codes = decode(pattern);
  if (!codes) base::fail<SchemaError>("is not UTF-8");
  return RegexParser(work, std::move(*codes), reading).parse();
}

}  // namespace larder::gateway::grammar
