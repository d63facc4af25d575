#include "shared/base/spelling.h"

#include <algorithm>

namespace larder::base {
namespace {

// An edit adds, drops or changes a letter, or exchanges two neighbours.
bool is_within(std::size_t edits, std::string_view from, std::string_view to) {
  const std::size_t same = std::ranges::mismatch(from, to).in1 - from.begin();
  from.remove_prefix(same);
  to.remove_prefix(same);
  if (from.empty() || to.empty()) return from.size() + to.size() <= edits;
  if (edits-- == 0) return false;
  const bool exchanged = from.size() > 1 && to.size() > 1 && from[0] == to[1] && from[1] == to[0];
  return is_within(edits, from.substr(1), to) || is_within(edits, from, to.substr(1)) ||
         is_within(edits, from.substr(1), to.substr(1)) ||
         (exchanged && is_within(edits, from.substr(2), to.substr(2)));
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lowered;
}

std::string upper_case(std::string_view text) {
  std::string upper(text);
  for (char& letter : upper) {
    if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
  }
  return upper;
}

std::string plain_text(std::string text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
  }
  pieces.push_back(text);
  return pieces;
}

std::optional<std::string_view> near_name(std::string_view typed,
                                          std::span<const std::string_view> names) {
  std::string word = lower_case(typed);
  std::ranges::replace(word, '_', '-');
  const std::size_t most_edits = word.size() >= 7 ? 2 : word.size() >= 3 ? 1 : 0;
  for (std::size_t edits = 0; edits <= most_edits; ++edits) {
    for (const std::string_view name : names) {
      if (is_within(edits, word, name)) return name;
    }
  }
  const auto is_abbreviated = [&](std::string_view name) { return name.starts_with(word); };
  if (word.size() < 3 || std::ranges::count_if(names, is_abbreviated) != 1) return std::nullopt;
  return *std::ranges::find_if(names, is_abbreviated);
}

}  // namespace larder::base
