#include "services/gateway/chat/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

namespace larder::gateway::jinja {
namespace {

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

bool is_cased(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

bool is_among(char32_t code, std::u32string_view set) { return set.find(code) != kNowhere; }

// Some letters become several, as ß does. Their case folding spells those out.
std::string raise_case(char32_t code, bool title) {
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count =
      utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1 || is_upper(code)) {
    return encode(title ? utf8proc_totitle(code) : utf8proc_toupper(code));
  }
  std::string out;
  for (int i = 0; i < count; ++i) {
    out += encode(title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]));
  }
  return out;
}

std::string lower_case(std::string_view text, const Char& c) {
  if (c.code == U'İ') return "i\u0307";
  const bool final_sigma = c.code == U'Σ' && c.begin > 0 &&
                           is_cased(char_before(text, c.begin).code) &&
                           (c.end == text.size() || !is_cased(char_at(text, c.end).code));
  return encode(final_sigma ? U'ς' : utf8proc_tolower(c.code));
}

// The first offset from `at` whose character is not white space, or is, as `space` says.
std::size_t skip_run(std::string_view text, std::size_t at, bool space) {
  while (at < text.size() && is_space(char_at(text, at).code) == space) at = char_at(text, at).end;
  return at;
}

List split_from_left(const Text& text, std::optional<std::string_view> separator, Integer limit) {
  const std::string_view view = text.view();
  List parts;
  std::size_t at = separator ? 0 : skip_run(view, 0, true);
  for (; limit != 0; limit -= limit > 0 ? 1 : 0) {
    const std::size_t end = separator ? find(view, *separator, at) : skip_run(view, at, false);
    if (end >= view.size()) break;
    parts.push(Value(text.slice(at, end)));
    at = separator ? end + separator->size() : skip_run(view, end, true);
  }
  if (separator || at < view.size()) parts.push(Value(text.slice(at, view.size())));
  return parts;
}

Text reversed(const Text& text) {
  Text out;
  for (std::size_t end = text.size(); end > 0;) {
    const std::size_t begin = char_before(text.view(), end).begin;
    out.append(text, begin, end);
    end = begin;
  }
  return out;
}

}  // namespace

bool is_space(char32_t code) {
  return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= 0x1F) || code == 0x85 ||
         in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }
bool is_lower(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LL; }
bool is_upper(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LU; }

bool is_printable(char32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

std::size_t find(std::string_view text, std::string_view part, std::size_t from) {
  if (from > text.size()) return kNowhere;
  if (part.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? kNowhere : static_cast<const char*>(found) - text.data();
}

Text strip(const Text& text, Side side, std::optional<std::string_view> chars) {
  std::u32string set;
  for (std::size_t at = 0; chars && at < chars->size(); at = char_at(*chars, at).end) {
    set += char_at(*chars, at).code;
  }
  std::sort(set.begin(), set.end());
  const auto stripped = [&](const Char& c) {
    return chars ? std::binary_search(set.begin(), set.end(), c.code) : is_space(c.code);
  };
  const std::string_view view = text.view();
  std::size_t begin = 0;
  std::size_t end = view.size();
  while (side != Side::kRight && begin < end && stripped(char_at(view, begin))) {
    begin = char_at(view, begin).end;
  }
  while (side != Side::kLeft && begin < end && stripped(char_before(view, end))) {
    end = char_before(view, end).begin;
  }
  return text.slice(begin, end);
}

Text pad(const Text& text, Side side, Integer width, const Text& fill) {
  const Integer length = count_chars(text.view());
  if (width <= length) return text;
  const Integer missing = width - length;
  Integer left = side == Side::kLeft ? missing : 0;
  if (side == Side::kBoth) left = missing / 2 + (missing & width & 1);  // as str.center()
  Text out = repeat(fill, left);
  out.append(text).append(repeat(fill, missing - left));
  return out;
}

Text repeat(const Text& text, Integer count) {
  if (count <= 0 || text.empty()) return {};
  const Text half = repeat(text, count / 2);
  Text out = half;
  out.append(half);
  if (count % 2 == 1) out.append(text);
  return out;
}

List split(const Text& text, std::optional<std::string_view> separator, Integer limit, Side side) {
  if (separator && separator->empty()) fail("cannot split at an empty separator");
  if (side == Side::kLeft) return split_from_left(text, separator, limit);
  const Text mirrored = reversed(Text(separator.value_or("")));
  if (separator) separator = mirrored.view();
  const List backwards = split_from_left(reversed(text), separator, limit);
  List parts;
  for (std::size_t i = backwards.size(); i-- > 0;) {
    parts.push(Value(reversed(backwards.items()[i].text())));
  }
  return parts;
}

List split_lines(const Text& text, bool keep_ends) {
  const std::string_view view = text.view();
  List lines;
  std::size_t begin = 0;
  for (std::size_t at = 0; at < view.size();) {
    const Char c = char_at(view, at);
    at = c.end;
    if (!is_among(c.code, U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029")) continue;
    if (view.substr(c.begin, 2) == "\r\n") ++at;
    lines.push(Value(text.slice(begin, keep_ends ? at : c.begin)));
    begin = at;
  }
  if (begin < view.size()) lines.push(Value(text.slice(begin, view.size())));
  return lines;
}

Text replace(const Text& text, std::string_view old, const Text& with, Integer limit) {
  const std::string_view view = text.view();
  Text out;
  std::size_t copied = 0;
  for (std::size_t from = 0; limit != 0; limit -= limit > 0 ? 1 : 0) {
    const std::size_t at = find(view, old, from);
    if (at == kNowhere) break;
    out.append(text, copied, at).append(with);
    from = copied = at + old.size();
    if (old.empty()) from = at < view.size() ? char_at(view, at).end : kNowhere;
  }
  out.append(text, copied, view.size());
  return out;
}

Text change_case(const Text& text, Case wanted) {
  bool raise = wanted != Case::kLower;
  const bool title = wanted == Case::kCapitalized || wanted == Case::kTitle;
  return text.rewrite([&](const Char& c) {
    std::string changed = raise ? raise_case(c.code, title) : lower_case(text.view(), c);
    if (wanted == Case::kCapitalized) raise = false;
    if (wanted == Case::kTitle) raise = !is_cased(c.code);
    if (wanted == Case::kWords) raise = is_space(c.code) || is_among(c.code, U"-({[<");
    return changed;
  });
}

bool has_case(std::string_view text, Case wanted) {
  bool found = false;
  for (std::size_t at = 0; at < text.size();) {
    const Char c = char_at(text, at);
    at = c.end;
    if (!is_cased(c.code)) continue;
    if (!(wanted == Case::kLower ? is_lower(c.code) : is_upper(c.code))) return false;
    found = true;
  }
  return found;
}

Text escape_html(const Text& text) {
  return text.rewrite([](const Char& c) -> std::string {
    switch (c.code) {
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case '\'': return "&#39;";
      case '"': return "&#34;";
      default: return {};
    }
  });
}

}  // namespace larder::gateway::jinja
