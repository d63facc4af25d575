// A place in the source of a pattern or a grammar, for its parser to derive from.
#pragma once

#include <string>
#include <string_view>

namespace larder::gateway::grammar {

inline bool is_digit(char32_t code) { return code >= '0' && code <= '9'; }

struct Cursor {
  bool at_end() const { return at_ == text_.size(); }
  char32_t peek() const { return text_[at_]; }  // 0 at the end
  bool sees(std::u32string_view word) const { return text_.compare(at_, word.size(), word) == 0; }

  bool eat(std::u32string_view word) {
    if (!sees(word)) return false;
    at_ += word.size();
    return true;
  }

  std::u32string text_;
  std::size_t at_ = 0;
};

}  // namespace larder::gateway::grammar
