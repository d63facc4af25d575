// What a tokenizer's files say, whatever their format. A text passes through the parts in the order
// of Hugging Face's pipeline: added tokens, normalization, added tokens again, pre-tokenization and
// byte-pair encoding or WordPiece.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "shared/text/string_list.h"
#include "shared/text/token.h"

namespace larder::text {

inline constexpr std::size_t kMaxTokens = std::size_t{1} << 20;

// A token that is matched in the text as a whole, before the rest is cut into words.
struct AddedToken {
  TokenId id = 0;
  std::string content;
  bool special = false;
  bool lstrip = false;       // swallows the white space before it
  bool rstrip = false;       // and after it
  bool single_word = false;  // never matches next to a word character
  bool normalized = false;   // is matched after normalization
  bool verbatim = true;      // decodes to `content`, not to what Vocabulary::tokens spells
};

struct Nfc {};
struct Prepend {
  std::string prefix;
};
struct Replace {
  std::string from;  // not empty
  std::string to;
};
// Its parts apply in this order.
struct BertNormalizer {
  bool clean = true;  // drops control characters, and makes a space of any white space
  bool space_ideographs = true;
  bool strip_accents = true;
  bool lowercase = true;
};
using NormalizerStep = std::variant<Nfc, Prepend, Replace, BertNormalizer>;

// Makes a piece of each match, and of each gap between matches.
struct Split {
  std::string pattern;  // in Oniguruma's syntax
  bool keep_gaps = true;
};
// Puts a prefix before each piece that lacks it.
struct EnsurePrefix {
  std::string prefix;
  bool only_at_start = false;  // of the whole text
};
using PreTokenizerStep = std::variant<Split, EnsurePrefix, Replace>;

// How tokens are spelt.
enum class Alphabet {
  kBytes,       // GPT-2: one printable character for each byte
  kCharacters,  // SentencePiece: text, with kSpaceMark for a space and <0x0A> for a stray byte
  kWordPieces,  // BERT: a word's start, or kContinuationMark and more of it
};

inline constexpr std::string_view kSpaceMark = "\u2581";
inline constexpr std::string_view kContinuationMark = "##";

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// One punctuation mark, which in ASCII includes the symbols, or a run of anything else but space.
inline constexpr std::string_view kBertPattern = R"([\p{P}!-/:-@\[-`{-~]|[^\s\p{P}!-/:-@\[-`{-~]+)";

struct Vocabulary {
  Alphabet alphabet = Alphabet::kBytes;
  std::vector<std::string> tokens;  // by id; empty where an id is unused
  StringList merges;                // left and right by turns, the first to be made first
  // By id. With these, any two neighbours that spell a token merge, the highest score first.
  std::vector<float> scores;
  bool ignore_merges = false;  // a piece that is a token is not merged up from its parts
  // A character that is no token becomes its bytes, or else `unknown`, or else nothing.
  bool byte_fallback = false;
  std::optional<TokenId> unknown;
  bool fuse_unknown = false;
  // Of word pieces: a longer word is `unknown`, and "." and the like decode with no space before.
  std::size_t max_word_characters = 100;
  bool attach_punctuation = true;

  // Takes "left right".
  void add_merge(std::string_view merge) {
    const std::size_t space = merge.find(' ', 1);
    if (space == std::string_view::npos) base::fail("the merge \"{:.80}\" is not a pair", merge);
    merges.push_back(merge.substr(0, space));
    merges.push_back(merge.substr(space + 1));
  }
};

// A special token, or else the place of a text.
struct PairPart {
  std::optional<TokenId> token;
  std::size_t text = 0;  // 0 or 1
  std::uint32_t type = 0;
};

struct Definition {
  std::vector<AddedToken> added;
  std::vector<NormalizerStep> normalizer;
  std::vector<PreTokenizerStep> pre_tokenizer;
  Vocabulary vocabulary;
  std::vector<TokenId> before_text;  // for AddSpecial::kYes
  std::vector<TokenId> after_text;
  std::vector<PairPart> pair;  // empty if the files do not say how two texts are joined
  bool strip_leading_space = false;
  NamedTokens named;
  std::vector<TokenId> declared_ends;  // besides named.eos
};

}  // namespace larder::text
