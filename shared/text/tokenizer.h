// A model's tokenizer: text to token ids and back. It gives the ids of Hugging Face's `tokenizers`
// for a tokenizer.json, and those of the model's original tokenizer for a GGUF.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shared/text/marked_text.h"
#include "shared/text/token.h"

namespace larder::checkpoint {
struct Checkpoint;
}

namespace larder::text {

struct Definition;

// Whether to put around a text the BOS and EOS that the model asks for. A rendered chat template
// has its own already.
enum class AddSpecial { kNo, kYes };

// Whether special tokens decode to their text or to nothing.
enum class Specials { kSkip, kShow };

// A continuation, such as a model's output after a prompt, starts with just the space that it has:
// encoding adds none, and decoding takes none off.
enum class Position { kStartOfText, kContinuation };

// An encoder's input. A token's type tells BERT which text of a pair the token belongs to.
struct Framed {
  std::vector<TokenId> ids;
  std::vector<std::uint32_t> types;  // one for each id
};

// Immutable, so any number of threads may use one. Copies share their tables.
class Tokenizer {
 public:
  // A GGUF must have been opened with Vocabulary::kRead; the checkpoint may be dropped afterwards.
  // Throws an Error that names the file and what is damaged or unsupported.
  explicit Tokenizer(const checkpoint::Checkpoint& checkpoint);
  explicit Tokenizer(Definition definition);

  // A special token is recognised only where it overlaps no span from a request; other added
  // tokens, such as </think>, are recognised anywhere. Throws an Error if the text is not UTF-8.
  std::vector<TokenId> encode(const MarkedText& text, AddSpecial add_special,
                              Position position = Position::kStartOfText) const;

  // Puts the special tokens around one text, or around a pair, encoded with AddSpecial::kNo. So a
  // caller can truncate the texts first: framing empty ones gives the count that is added. Throws
  // an Error if the model's files have no form for a pair.
  Framed frame(std::span<const TokenId> text) const;
  Framed frame(std::span<const TokenId> first, std::span<const TokenId> second) const;

  // A whole text, from its start. TextDecoder does the same piece by piece.
  std::string decode(std::span<const TokenId> ids, Specials specials) const;

  // Models pad their vocabulary, so ids past size() do occur. They have no bytes and are not
  // special.
  std::size_t size() const;
  // What the token stands for in the middle of a text: perhaps only a part of a character.
  std::string_view bytes(TokenId id) const;
  bool is_special(TokenId id) const;

  const NamedTokens& named() const;
  // The ids that the tokenizer's files say end an answer, ascending. generation_config.json and
  // config.json may name more.
  const std::vector<TokenId>& end_of_generation() const;

  // Whether encoding puts a space before a text, which decoding then takes off.
  bool strips_leading_space() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

// Turns a stream of tokens into a stream of valid UTF-8. The tokenizer must outlive it.
class TextDecoder {
 public:
  TextDecoder(const Tokenizer& tokenizer, Specials specials, Position position);

  // The characters that this token completes. Bytes that cannot become one give U+FFFD.
  std::string push(TokenId id);
  // At the end of the stream: U+FFFD if a character was left unfinished.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  Specials specials_;
  bool strip_space_;
  std::string unfinished_;
};

}  // namespace larder::text
