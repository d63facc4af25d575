// Sets of Unicode code points.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace larder::gateway::grammar {

inline constexpr char32_t kLastCode = 0x10FFFF;

class CharSet {
 public:
  struct Range {
    auto operator<=>(const Range&) const = default;

    char32_t first = 0;
    char32_t last = 0;
  };

  CharSet() = default;
  CharSet(char32_t first, char32_t last) : ranges_{{first, last}} {}
  // In any order, and they may overlap.
  explicit CharSet(std::vector<Range> ranges);

  auto operator<=>(const CharSet&) const = default;
  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }

  bool has_any(char32_t first, char32_t last) const;
  bool has_all(char32_t first, char32_t last) const;
  bool has(char32_t code) const { return has_any(code, code); }
  // Ascending, with gaps between them.
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

// A general category, such as "Lu", "L" or "Letter".
std::optional<CharSet> unicode_category(std::string_view name);
// With the other case of each letter.
CharSet with_both_cases(const CharSet& set);

// Null unless `text` is UTF-8.
std::optional<std::u32string> decode(std::string_view text);
std::string encode(std::u32string_view codes);

}  // namespace larder::gateway::grammar
