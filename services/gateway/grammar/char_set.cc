#include "services/gateway/grammar/char_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <map>

#include "shared/text/unicode.h"

namespace larder::gateway::grammar {
namespace {

using Range = CharSet::Range;

// By their names of one and of two letters.
std::map<std::string, CharSet, std::less<>> read_categories() {
  std::map<std::string, std::vector<Range>> ranges;
  const auto category = [](char32_t code) { return utf8proc_category(static_cast<int>(code)); };
  for (char32_t first = 0, last = 0; first <= kLastCode; first = ++last) {
    const auto own = category(first);
    while (last < kLastCode && category(last + 1) == own) ++last;
    const std::string name = utf8proc_category_string(static_cast<int>(first));
    ranges[name].push_back({first, last});
    ranges[name.substr(0, 1)].push_back({first, last});
  }
  std::map<std::string, CharSet, std::less<>> sets;
  for (auto& [name, list] : ranges) sets.emplace(name, CharSet(std::move(list)));
  return sets;
}

std::vector<std::pair<char32_t, char32_t>> read_cases() {
  constexpr int kLastCased = 0x1FFFF;
  std::vector<std::pair<char32_t, char32_t>> pairs;
  for (int code = 0; code <= kLastCased; ++code) {
    const int lower = utf8proc_tolower(code);
    if (lower != code && utf8proc_toupper(lower) == code) pairs.emplace_back(code, lower);
  }
  return pairs;
}

}  // namespace

CharSet::CharSet(std::vector<Range> ranges) {
  if (!std::ranges::is_sorted(ranges, {}, &Range::first))
    std::ranges::sort(ranges, {}, &Range::first);
  for (const Range& range : ranges) {
    if (ranges_.empty() || range.first > ranges_.back().last + 1) ranges_.push_back(range);
    ranges_.back().last = std::max(ranges_.back().last, range.last);
  }
}

CharSet CharSet::operator~() const {
  CharSet gaps;
  char32_t next = 0;
  for (const Range& range : ranges_) {
    if (range.first > next) gaps.ranges_.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCode) gaps.ranges_.push_back({next, kLastCode});
  return gaps;
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Range> both(ranges_.size() + other.ranges_.size());
  std::ranges::merge(ranges_, other.ranges_, both.begin(), {}, &Range::first, &Range::first);
  return CharSet(std::move(both));
}

bool CharSet::has_any(char32_t first, char32_t last) const {
  const auto found = std::ranges::lower_bound(ranges_, first, {}, &Range::last);
  return found != ranges_.end() && found->first <= last;
}

bool CharSet::has_all(char32_t first, char32_t last) const {
  const auto found = std::ranges::lower_bound(ranges_, last, {}, &Range::last);
  return found != ranges_.end() && found->first <= first;
}

std::optional<CharSet> unicode_category(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kLongNames[] = {
      {"Letter", "L"},
      {"Uppercase_Letter", "Lu"},
      {"Lowercase_Letter", "Ll"},
      {"Mark", "M"},
      {"Number", "N"},
      {"Decimal_Number", "Nd"},
      {"digit", "Nd"},
      {"Punctuation", "P"},
      {"Symbol", "S"},
      {"Currency_Symbol", "Sc"},
      {"Separator", "Z"},
      {"Space_Separator", "Zs"},
      {"Control", "Cc"}};
  static const auto kSets = read_categories();
  for (const auto& [long_name, short_name] : kLongNames) {
    if (name == long_name) name = short_name;
  }
  const auto found = kSets.find(name);
  return found == kSets.end() ? std::nullopt : std::optional(found->second);
}

CharSet with_both_cases(const CharSet& set) {
  static const auto kPairs = read_cases();
  std::vector<Range> ranges = set.ranges();
  for (const auto& [upper, lower] : kPairs) {
    if (set.has(upper) != set.has(lower))
      ranges.insert(ranges.end(), {{upper, upper}, {lower, lower}});
  }
  return CharSet(std::move(ranges));
}

std::optional<std::u32string> decode(std::string_view text) {
  std::u32string codes;
  while (!text.empty()) {
    const text::Character character = text::first_character(text);
    if (character.state != text::Character::State::kWhole) return std::nullopt;
    codes += character.code;
    text.remove_prefix(character.bytes);
  }
  return codes;
}

std::string encode(std::u32string_view codes) {
  std::string text;
  for (const char32_t code : codes) text::append_utf8(text, code);
  return text;
}

}  // namespace larder::gateway::grammar
