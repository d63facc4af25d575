#include "shared/text/word_piece.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace larder::text {
namespace {

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; }

}  // namespace

WordPiece::WordPiece(Vocabulary vocabulary, const std::vector<bool>& special)
    : vocabulary_(std::move(vocabulary)) {
  assert(vocabulary_.unknown);
  for (std::size_t id = 0; id < vocabulary_.tokens.size(); ++id) {
    const std::string_view token = vocabulary_.tokens[id];
    if (special[id]) continue;
    starts_[token] = static_cast<TokenId>(id);
    if (token.starts_with(kContinuationMark))
      continuations_[token.substr(kContinuationMark.size())] = static_cast<TokenId>(id);
    longest_bytes_ = std::max(longest_bytes_, token.size());
  }
}

bool WordPiece::cut(std::string_view word, std::vector<TokenId>& ids) const {
  for (const Table* table = &starts_; !word.empty(); table = &continuations_) {
    std::size_t bytes = std::min(word.size(), longest_bytes_);
    for (; bytes > 0; --bytes) {
      if (bytes < word.size() && !starts_character(word[bytes])) continue;
      const auto found = table->find(word.substr(0, bytes));
      if (found == table->end()) continue;
      ids.push_back(found->second);
      break;
    }
    if (bytes == 0) return false;
    word.remove_prefix(bytes);
  }
  return true;
}

void WordPiece::encode(std::string_view word, std::vector<TokenId>& ids) const {
  const std::size_t before = ids.size();
  const auto characters = std::ranges::count_if(word, starts_character);
  if (std::cmp_less_equal(characters, vocabulary_.max_word_characters) && cut(word, ids)) return;
  ids.resize(before);
  ids.push_back(*vocabulary_.unknown);
}

}  // namespace larder::text
