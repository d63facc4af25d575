#include "shared/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "shared/base/error.h"

namespace larder::text {
namespace {

using Code = utf8proc_int32_t;

constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

// It composes with nothing, but utf8proc 2.8 drops it after a Hangul syllable.
constexpr Code kJungseongOYae = 0x11A7;

int combining_class(Code code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc's own ordering takes quadratic time on a long run of marks.
std::vector<Code> decompose(std::string_view text) {
  std::vector<Code> codes;
  while (!text.empty()) {
    const Character character = first_character(text);
    std::array<Code, 4> parts{};  // the longest canonical decomposition, by Unicode's policy
    const auto count = utf8proc_decompose_char(static_cast<Code>(character.code), parts.data(),
                                               parts.size(), kCompose, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(character.bytes);
  }
  const auto is_mark = [](Code code) { return combining_class(code) != 0; };
  for (auto run = codes.begin(); (run = std::find_if(run, codes.end(), is_mark)) != codes.end();) {
    const auto end = std::find_if_not(run, codes.end(), is_mark);
    std::stable_sort(run, end,
                     [](Code a, Code b) { return combining_class(a) < combining_class(b); });
    run = end;
  }
  return codes;
}

}  // namespace

// The ranges are those of the Unicode Standard's table of well-formed byte sequences.
Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {.code = lead};
  if (lead < 0xC2 || lead > 0xF4) return {.state = Character::State::kInvalid};
  const std::size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  unsigned lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7FU >> bytes);
  for (std::size_t i = 1; i < bytes; ++i) {
    if (i == text.size()) return {.state = Character::State::kUnfinished, .bytes = i};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < lowest || byte > highest) return {.state = Character::State::kInvalid, .bytes = i};
    code = code << 6U | (byte & 0x3FU);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {.bytes = bytes, .code = code};
}

Character last_character(std::string_view text) {
  std::size_t start = text.size() - 1;
  while ((static_cast<unsigned char>(text[start]) & 0xC0U) == 0x80) --start;
  return first_character(text.substr(start));
}

void check_utf8(std::string_view text, std::string_view what) {
  for (std::size_t at = 0; at < text.size();) {
    const Character character = first_character(text.substr(at));
    if (character.state != Character::State::kWhole) {
      base::fail("{} is not valid UTF-8, at byte {}", what, at);
    }
    at += character.bytes;
  }
}

void append_utf8(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto count = utf8proc_encode_char(static_cast<Code>(code), bytes.data());
  text.append(bytes.begin(), bytes.begin() + count);
}

bool is_white_space(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<Code>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// \w as Unicode's standard for regular expressions has it.
bool is_word_character(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<Code>(code));
  const auto within = [code](char32_t first, char32_t last) {
    return code >= first && code <= last;
  };
  const bool letter_mark_or_digit =
      category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL;
  const bool joiner = category == UTF8PROC_CATEGORY_PC || within(0x200C, 0x200D);
  const bool enclosed_letter = within(0x24B6, 0x24E9) || within(0x1F130, 0x1F149) ||
                               within(0x1F150, 0x1F169) || within(0x1F170, 0x1F189);
  return letter_mark_or_digit || joiner || enclosed_letter;
}

bool is_control_character(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<Code>(code));
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

std::string to_lowercase(std::string_view text) {
  constexpr char32_t kDottedI = 0x130;  // the one capital whose lower case is two characters
  std::string lower;
  while (!text.empty()) {
    const Character character = first_character(text);
    append_utf8(lower, utf8proc_tolower(static_cast<Code>(character.code)));
    if (character.code == kDottedI) lower += "\u0307";
    text.remove_prefix(character.bytes);
  }
  return lower;
}

std::string without_accents(std::string_view text) {
  std::string bare;
  for (const Code code : decompose(text)) {
    if (utf8proc_category(code) != UTF8PROC_CATEGORY_MN) append_utf8(bare, code);
  }
  return bare;
}

std::string to_nfc(std::string_view text) {
  std::vector<Code> codes = decompose(text);
  std::string composed;
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::find(run + 1, codes.end(), kJungseongOYae);
    const auto count = utf8proc_normalize_utf32(&*run, end - run, kCompose);
    for (const Code code : std::span(run, run + count)) append_utf8(composed, code);
    run = end;
  }
  return composed;
}

}  // namespace larder::text
