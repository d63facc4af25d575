#include "shared/text/spelling.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "shared/text/unicode.h"

namespace larder::text {
namespace {

// Printable Latin-1 bytes are themselves; the other 68 are U+0100 and on.
constexpr std::array<char32_t, 256> kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = printable ? byte : spare++;
  }
  return characters;
}();

constexpr auto kByteOfCharacter = [] {
  std::array<std::optional<char>, 256 + 68> bytes{};
  for (std::size_t byte = 0; byte < 256; ++byte) {
    bytes[kCharacterOfByte[byte]] = static_cast<char>(byte);
  }
  return bytes;
}();

std::string from_byte_alphabet(std::string_view spelling) {
  std::string bytes;
  for (std::size_t at = 0; at < spelling.size();) {
    const Character character = first_character(spelling.substr(at));
    if (character.code >= kByteOfCharacter.size() || !kByteOfCharacter[character.code]) {
      return std::string(spelling);
    }
    bytes += *kByteOfCharacter[character.code];
    at += character.bytes;
  }
  return bytes;
}

std::string from_characters(std::string_view spelling) {
  if (spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>')) {
    unsigned char byte = 0;
    if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr == &spelling[5]) {
      return {static_cast<char>(byte)};
    }
  }
  return replace_all(spelling, kSpaceMark, " ");
}

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    append_utf8(spelling, kCharacterOfByte[static_cast<unsigned char>(byte)]);
  }
  return spelling;
}

std::string spell_stray_byte(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::string spelt_bytes(std::string_view spelling, Alphabet alphabet) {
  return alphabet == Alphabet::kBytes ? from_byte_alphabet(spelling) : from_characters(spelling);
}

std::string word_piece_bytes(std::string_view spelling, const Vocabulary& vocabulary) {
  constexpr auto kAttached =
      std::to_array<std::string_view>({".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"});
  if (spelling.starts_with(kContinuationMark))
    return std::string(spelling.substr(kContinuationMark.size()));
  const bool attached =
      vocabulary.attach_punctuation &&
      std::ranges::any_of(kAttached, [&](auto start) { return spelling.starts_with(start); });
  return attached || spelling.empty() ? std::string(spelling) : fmt::format(" {}", spelling);
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result.append(text);
  return result;
}

}  // namespace larder::text
