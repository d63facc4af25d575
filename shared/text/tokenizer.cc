#include "shared/text/tokenizer.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "shared/base/units.h"
#include "shared/checkpoint/checkpoint.h"
#include "shared/text/added_tokens.h"
#include "shared/text/bpe.h"
#include "shared/text/ending_tokens.h"
#include "shared/text/normalizer.h"
#include "shared/text/pre_tokenizer.h"
#include "shared/text/readers.h"
#include "shared/text/spelling.h"
#include "shared/text/unicode.h"
#include "shared/text/word_piece.h"

namespace larder::text {
namespace {

// Offsets into a piece are 32 bits, and normalization can triple a text.
constexpr std::size_t kMaxTextBytes = 256 * base::kMiB;

// Some files fail to mark the tokens that begin and end a text, which a request could then forge.
void mark_boundaries_special(Definition& definition) {
  const std::vector<TokenId> ends = ending_tokens(definition);
  for (AddedToken& token : definition.added) {
    token.special |= std::binary_search(ends.begin(), ends.end(), token.id) ||
                     (definition.named.bos && definition.named.bos->id == token.id);
  }
}

// By id, for every token that there is.
std::vector<bool> special_flags(const Definition& definition) {
  std::vector<bool> special(definition.vocabulary.tokens.size());
  for (const AddedToken& token : definition.added) {
    special.resize(std::max<std::size_t>(special.size(), token.id + 1));
    special[token.id] = token.special;
  }
  return special;
}

// A token that is matched with the space that normalization puts before it gives that space back.
std::string added_bytes(const AddedToken& token, const Definition& definition) {
  if (definition.vocabulary.alphabet == Alphabet::kBytes) return token.content;
  if (definition.vocabulary.alphabet == Alphabet::kWordPieces)
    return word_piece_bytes(text_to_match(token, definition), definition.vocabulary);
  return replace_all(text_to_match(token, definition), kSpaceMark, " ");
}

StringList decode_all(const Definition& definition, std::size_t size) {
  const Vocabulary& vocabulary = definition.vocabulary;
  std::vector<const AddedToken*> verbatim(size);
  for (const AddedToken& token : definition.added) {
    if (token.verbatim) verbatim[token.id] = &token;
  }
  StringList bytes;
  for (std::size_t id = 0; id < size; ++id) {
    if (verbatim[id] != nullptr) {
      bytes.push_back(added_bytes(*verbatim[id], definition));
    } else if (id >= vocabulary.tokens.size()) {
      bytes.push_back("");
    } else if (vocabulary.alphabet == Alphabet::kWordPieces) {
      bytes.push_back(word_piece_bytes(vocabulary.tokens[id], vocabulary));
    } else {
      bytes.push_back(spelt_bytes(vocabulary.tokens[id], vocabulary.alphabet));
    }
  }
  return bytes;
}

template <typename Kind, typename Step>
std::vector<Step> without(std::vector<Step> steps) {
  std::erase_if(steps, [](const Step& step) { return std::holds_alternative<Kind>(step); });
  return steps;
}

// What cuts the text between added tokens into pieces.
struct Pipeline {
  std::vector<NormalizerStep> normalizer;
  PreTokenizer pre_tokenizer;
};

using Cutter = std::variant<Bpe, WordPiece>;

Cutter make_cutter(Vocabulary vocabulary, const std::vector<bool>& special) {
  if (vocabulary.alphabet != Alphabet::kWordPieces)
    return Cutter(std::in_place_type<Bpe>, std::move(vocabulary), special);
  if (!vocabulary.unknown) base::fail("WordPiece's unknown token is not in the vocabulary");
  return Cutter(std::in_place_type<WordPiece>, std::move(vocabulary), special);
}

Tokenizer load(const checkpoint::Checkpoint& checkpoint) {
  try {
    return Tokenizer(checkpoint.format == checkpoint::Format::kGguf
                         ? read_gguf(*checkpoint.metadata)
                         : read_folder(checkpoint));
  } catch (const base::Error& error) {
    base::fail("cannot load the tokenizer of {}: {}", checkpoint.path.string(), error.what());
  }
}

}  // namespace

struct Tokenizer::Impl {
  explicit Impl(Definition&& source)
      : definition(std::move(source)),
        special(special_flags(definition)),
        bytes(decode_all(definition, special.size())),
        ends(ending_tokens(definition)),
        before_normalizing(definition, false),
        after_normalizing(definition, true),
        from_start{definition.normalizer, PreTokenizer(definition.pre_tokenizer)},
        continuing{without<Prepend>(definition.normalizer),
                   PreTokenizer(without<EnsurePrefix>(definition.pre_tokenizer))},
        cutter(make_cutter(std::exchange(definition.vocabulary, {}), special)) {}

  bool has(TokenId id) const { return id >= 0 && static_cast<std::size_t>(id) < special.size(); }

  Definition definition;  // its vocabulary has gone to `cutter`
  std::vector<bool> special;
  StringList bytes;
  std::vector<TokenId> ends;
  AddedTokens before_normalizing;
  AddedTokens after_normalizing;
  Pipeline from_start;
  Pipeline continuing;
  Cutter cutter;
};

Tokenizer::Tokenizer(const checkpoint::Checkpoint& checkpoint) : Tokenizer(load(checkpoint)) {}

Tokenizer::Tokenizer(Definition definition) {
  mark_boundaries_special(definition);
  impl_ = std::make_shared<const Impl>(std::move(definition));
  for (const auto* ids : {&impl_->definition.before_text, &impl_->definition.after_text}) {
    for (const TokenId id : *ids) {
      if (!impl_->has(id)) base::fail("the post-processor adds {}, which is not a token", id);
    }
  }
}

std::vector<TokenId> Tokenizer::encode(const MarkedText& text, AddSpecial add_special,
                                       Position position) const {
  if (text.text.size() > kMaxTextBytes) {
    base::fail("the text has {} bytes, and the most is {}", text.text.size(), kMaxTextBytes);
  }
  check_utf8(text.text, "the text");
  const Definition& definition = impl_->definition;
  std::vector<TokenId> ids;
  Searcher searcher;
  Bpe::Scratch scratch;
  const PreTokenizer::OnPiece on_piece = [&](std::string_view piece) {
    if (const auto* bpe = std::get_if<Bpe>(&impl_->cutter)) return bpe->encode(piece, scratch, ids);
    std::get<WordPiece>(impl_->cutter).encode(piece, ids);
  };
  impl_->before_normalizing.split(text, ids, [&](ByteSpan outer) {
    const bool continues = position == Position::kContinuation && outer.begin == 0;
    const Pipeline& pipeline = continues ? impl_->continuing : impl_->from_start;
    const MarkedText normal = normalize(slice(text, outer), pipeline.normalizer);
    impl_->after_normalizing.split(normal, ids, [&](ByteSpan inner) {
      const auto gap = std::string_view(normal.text).substr(inner.begin, inner.end - inner.begin);
      pipeline.pre_tokenizer.split(gap, outer.begin == 0 && inner.begin == 0, searcher, on_piece);
    });
  });

  if (add_special == AddSpecial::kYes) {
    ids.insert(ids.begin(), definition.before_text.begin(), definition.before_text.end());
    ids.insert(ids.end(), definition.after_text.begin(), definition.after_text.end());
  }
  return ids;
}

Framed Tokenizer::frame(std::span<const TokenId> text) const {
  const Definition& definition = impl_->definition;
  Framed framed{definition.before_text, {}};
  framed.ids.insert(framed.ids.end(), text.begin(), text.end());
  framed.ids.insert(framed.ids.end(), definition.after_text.begin(), definition.after_text.end());
  framed.types.resize(framed.ids.size());
  return framed;
}

Framed Tokenizer::frame(std::span<const TokenId> first, std::span<const TokenId> second) const {
  if (impl_->definition.pair.empty()) base::fail("the tokenizer has no form for a pair of texts");
  Framed framed;
  for (const PairPart& part : impl_->definition.pair) {
    const std::span<const TokenId> text = part.text == 0 ? first : second;
    const std::span<const TokenId> ids = part.token ? std::span(&*part.token, 1) : text;
    framed.ids.insert(framed.ids.end(), ids.begin(), ids.end());
    framed.types.resize(framed.ids.size(), part.type);
  }
  return framed;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, Specials specials) const {
  TextDecoder decoder(*this, specials, Position::kStartOfText);
  std::string text;
  for (const TokenId id : ids) text += decoder.push(id);
  text += decoder.finish();
  return text;
}

std::size_t Tokenizer::size() const { return impl_->special.size(); }

std::string_view Tokenizer::bytes(TokenId id) const {
  return impl_->has(id) ? impl_->bytes[id] : std::string_view();
}

bool Tokenizer::is_special(TokenId id) const { return impl_->has(id) && impl_->special[id]; }

const NamedTokens& Tokenizer::named() const { return impl_->definition.named; }

const std::vector<TokenId>& Tokenizer::end_of_generation() const { return impl_->ends; }

bool Tokenizer::strips_leading_space() const { return impl_->definition.strip_leading_space; }

}  // namespace larder::text
