// BERT's way to cut a word into tokens: the longest that fits, again and again. The time for each
// byte is bounded by the longest token.
#pragma once

#include <cstddef>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "shared/text/definition.h"

namespace larder::text {

class WordPiece {
 public:
  // No word spells a token that `special` marks. The vocabulary has an unknown token.
  WordPiece(Vocabulary vocabulary, const std::vector<bool>& special);
  WordPiece(const WordPiece&) = delete;
  WordPiece& operator=(const WordPiece&) = delete;

  // A word that is too long, or has a part that is no token, is one unknown token.
  void encode(std::string_view word, std::vector<TokenId>& ids) const;

 private:
  using Table = std::unordered_map<std::string_view, TokenId>;  // views into vocabulary_

  bool cut(std::string_view word, std::vector<TokenId>& ids) const;

  Vocabulary vocabulary_;
  Table starts_;
  Table continuations_;  // without their mark
  std::size_t longest_bytes_ = 0;
};

}  // namespace larder::text
