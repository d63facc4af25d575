// UTF-8, and the little of Unicode that tokenizers use outside their patterns.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace larder::text {

struct Character {
  enum class State { kWhole, kUnfinished, kInvalid };

  State state = State::kWhole;
  std::size_t bytes = 1;  // if not whole, the longest start that a character could have had
  char32_t code = 0;      // if whole
};

// `text` is not empty.
Character first_character(std::string_view text);
// `text` is UTF-8 and not empty.
Character last_character(std::string_view text);

// Throws an Error that starts with `what` and gives the first bad byte's offset.
void check_utf8(std::string_view text, std::string_view what);

void append_utf8(std::string& text, char32_t code);

bool is_white_space(char32_t code);
bool is_word_character(char32_t code);
// Of the categories Cc, Cf and Co.
bool is_control_character(char32_t code);

// Each character by itself, so a final sigma is like any other. `text` is UTF-8.
std::string to_lowercase(std::string_view text);

// Normalization Form D, less the nonspacing marks. `text` is UTF-8.
std::string without_accents(std::string_view text);

// Normalization Form C, in n log n time. `text` is UTF-8.
std::string to_nfc(std::string_view text);

}  // namespace larder::text
