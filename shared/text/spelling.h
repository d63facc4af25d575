// Between the bytes that a token stands for and the way a vocabulary spells it.
#pragma once

#include <string>
#include <string_view>

#include "shared/text/definition.h"

namespace larder::text {

// In Alphabet::kBytes.
std::string spell_bytes(std::string_view bytes);

// In Alphabet::kCharacters, such as <0x0A>.
std::string spell_stray_byte(unsigned char byte);

// A spelling from outside the byte alphabet stands for itself.
std::string spelt_bytes(std::string_view spelling, Alphabet alphabet);

// In Alphabet::kWordPieces, where a word's start stands for a space too.
std::string word_piece_bytes(std::string_view spelling, const Vocabulary& vocabulary);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace larder::text
