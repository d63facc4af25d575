// The vocabulary as an immutable trie, so that one refused byte rules out every token after it.
// Most tokens are plain: a few whole characters that a JSON string holds as they are. Where the
// grammar only counts such characters, their lengths decide, and their tree is not walked.
#pragma once

#include <span>
#include <string_view>

#include "services/compute/grammar/automaton.h"

namespace larder::compute {

using TokenMask = std::vector<std::uint64_t>;  // a bit for each token

inline void allow(TokenMask& mask, wire::TokenId token) {
  mask[token / 64] |= std::uint64_t{1} << token % 64;
}

class TokenTree {
 public:
  // `size` is the model's, which may be other than the tokenizer's.
  TokenTree(const wire::Vocabulary& vocabulary, std::size_t size);

  bool has(wire::TokenId token) const { return token >= 0 && token + 1 < std::ssize(starts_); }
  std::string_view bytes(wire::TokenId token) const {
    return std::string_view(bytes_).substr(starts_[token], starts_[token + 1] - starts_[token]);
  }
  // The tokens whose bytes may all follow `state`. It may compact the automaton.
  TokenMask allowed(Automaton& automaton, Automaton::State& state) const;

 private:
  // In depth-first order.
  struct Node {
    std::uint32_t depth : 24;
    std::uint32_t byte : 8;
    std::uint32_t after;  // the first node that is not below this one
    wire::TokenId token;  // that ends here; else one past the last
  };

  using Nodes = std::vector<Node>;

  Nodes grow(std::vector<wire::TokenId> tokens);
  void walk(const Nodes& nodes, Automaton& automaton, Automaton::State& state,
            TokenMask& mask) const;

  std::string bytes_;
  std::vector<std::uint32_t> starts_;
  Nodes plain_;
  Nodes others_;
  std::vector<TokenMask> plain_up_to_;  // each number of characters
  std::size_t longest_ = 0;
};

}  // namespace larder::compute
