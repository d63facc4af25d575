#include "shared/text/folding.h"

#include <utf8proc.h>

#include <array>
#include <span>
#include <string>
#include <unordered_map>

#include "shared/text/spelling.h"
#include "shared/text/unicode.h"

namespace larder::text {
namespace {

constexpr auto kUnmarked =
    static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_STRIPMARK);

bool is_whole_text(std::string_view bytes) {
  while (!bytes.empty()) {
    const Character character = first_character(bytes);
    if (character.state != Character::State::kWhole || character.code == 0xFFFD) return false;
    bytes.remove_prefix(character.bytes);
  }
  return true;
}

// Each run of blanks and line ends becomes one space.
std::u32string plain_letters(std::string_view text) {
  std::u32string letters;
  for (Character next; !text.empty(); text.remove_prefix(next.bytes)) {
    next = first_character(text);
    std::array<utf8proc_int32_t, 18> parts{};  // the longest compatibility decomposition
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(next.code),
                                               parts.data(), parts.size(), kUnmarked, nullptr);
    for (const utf8proc_int32_t part : std::span(parts).first(count)) {
      const bool blank = part == ' ' || part == '\t' || part == '\r' || part == '\n';
      if (!blank || !letters.ends_with(U' '))
        letters += blank ? U' ' : static_cast<char32_t>(utf8proc_tolower(part));
    }
  }
  return letters;
}

// A lone space stays, and so does a text of which nothing would be left.
std::string fold(const std::string& text) {
  const std::u32string letters = plain_letters(text);
  std::u32string_view kept = letters;
  if (kept == U" ") return " ";
  while (!kept.empty() && is_white_space(kept.front())) kept.remove_prefix(1);
  while (!kept.empty() && is_white_space(kept.back())) kept.remove_suffix(1);
  std::string folded;
  for (const char32_t letter : kept) append_utf8(folded, letter);
  return folded.empty() ? text : folded;
}

}  // namespace

std::vector<std::uint32_t> fold_tokens(const Definition& definition) {
  std::vector<std::string> tokens = definition.vocabulary.tokens;
  for (const AddedToken& added : definition.added) {
    tokens.resize(std::max<std::size_t>(tokens.size(), added.id + 1));
    tokens[added.id] = added.content;
  }
  std::unordered_map<std::string, std::uint32_t> classes;
  std::vector<std::uint32_t> folded;
  folded.reserve(tokens.size());
  for (const std::string& spelling : tokens) {
    const std::string bytes = spelt_bytes(spelling, definition.vocabulary.alphabet);
    // A part of a character goes by its spelling.
    folded.push_back(
        classes.try_emplace(is_whole_text(bytes) ? fold(bytes) : spelling, classes.size())
            .first->second);
  }
  return folded;
}

}  // namespace larder::text
