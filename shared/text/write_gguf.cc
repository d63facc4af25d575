#include "shared/text/write_gguf.h"

#include <algorithm>
#include <unordered_map>

#include "shared/text/readers.h"

namespace larder::text {
namespace {

using checkpoint::GgufHeader;
using Ids = std::unordered_map<std::string_view, std::size_t>;

Ids ids_of(const Vocabulary& vocabulary) {
  Ids ids;
  for (std::size_t id = 0; id < vocabulary.tokens.size(); ++id)
    ids.emplace(vocabulary.tokens[id], id);
  return ids;
}

// Where tokens merge by their rank, every way of making one is a merge.
std::vector<std::string> list_merges(const Vocabulary& vocabulary) {
  std::vector<std::string> merges;
  for (std::size_t i = 0; i < vocabulary.merges.size(); i += 2) {
    merges.push_back(fmt::format("{} {}", vocabulary.merges[i], vocabulary.merges[i + 1]));
  }
  if (vocabulary.scores.empty()) return merges;
  const Ids ids = ids_of(vocabulary);
  for (const std::string_view token : vocabulary.tokens) {
    for (std::size_t at = 1; at < token.size(); ++at) {
      if (ids.contains(token.substr(0, at)) && ids.contains(token.substr(at))) {
        merges.push_back(fmt::format("{} {}", token.substr(0, at), token.substr(at)));
      }
    }
  }
  return merges;
}

// The earlier a token is first made, the higher.
std::vector<float> list_scores(const Vocabulary& vocabulary, std::size_t size) {
  const std::size_t merges = vocabulary.merges.size() / 2;
  const Ids ids = ids_of(vocabulary);
  std::vector<float> scores(size, -static_cast<float>(merges));
  for (std::size_t rank = merges; rank-- > 0;) {
    const auto made =
        ids.find(fmt::format("{}{}", vocabulary.merges[2 * rank], vocabulary.merges[2 * rank + 1]));
    if (made != ids.end() && made->second < size) scores[made->second] = -static_cast<float>(rank);
  }
  return scores;
}

// It replaces spaces, and neither adds one nor splits.
bool is_like_gemma4(const Definition& definition) {
  return definition.pre_tokenizer.empty() && definition.normalizer.size() == 1 &&
         std::holds_alternative<Replace>(definition.normalizer.front()) &&
         !definition.before_text.empty();
}

void write_tokens(const Definition& definition, std::size_t size, GgufHeader& header) {
  std::vector<std::string> tokens = definition.vocabulary.tokens;
  tokens.resize(size);
  std::vector<std::int32_t> types(size, static_cast<std::int32_t>(TokenType::kNormal));
  const auto set = [&](std::size_t id, TokenType type) {
    types[id] = static_cast<std::int32_t>(type);
  };
  for (const AddedToken& token : definition.added) {
    if (std::cmp_greater_equal(token.id, size)) continue;
    tokens[token.id] = token.content;
    set(token.id, token.id == definition.vocabulary.unknown ? TokenType::kUnknown
                  : token.special                           ? TokenType::kControl
                                                            : TokenType::kUserDefined);
  }
  const bool of_words = definition.vocabulary.alphabet == Alphabet::kWordPieces;
  const bool has_bytes = definition.vocabulary.alphabet == Alphabet::kCharacters;
  for (std::size_t id = 0; id < size; ++id) {
    if (has_bytes && tokens[id].size() == 6 && tokens[id].starts_with("<0x"))
      set(id, TokenType::kByte);
    if (of_words && !tokens[id].empty() &&
        types[id] == static_cast<std::int32_t>(TokenType::kNormal)) {
      tokens[id] = tokens[id].starts_with(kContinuationMark)
                       ? tokens[id].substr(kContinuationMark.size())
                       : fmt::format("{}{}", kSpaceMark, tokens[id]);
    }
    if (!tokens[id].empty()) continue;
    tokens[id] = fmt::format("[PAD{}]", id);
    set(id, TokenType::kUnused);
  }
  header.add("tokenizer.ggml.tokens", tokens);
  header.add("tokenizer.ggml.token_type", types);
}

void write_bert(const Definition& definition, std::size_t size, GgufHeader& header) {
  const auto* normalizer = definition.normalizer.size() == 1
                               ? std::get_if<BertNormalizer>(&definition.normalizer.front())
                               : nullptr;
  if (normalizer == nullptr || !normalizer->clean || !normalizer->space_ideographs ||
      definition.before_text.size() != 1 || definition.after_text.size() != 1 ||
      !definition.vocabulary.unknown) {
    base::fail("GGUF has no form for a WordPiece tokenizer other than BERT's");
  }
  header.add("tokenizer.ggml.model", "bert");
  header.add_flag("tokenizer.ggml.normalizer.lowercase", normalizer->lowercase);
  header.add_flag("tokenizer.ggml.normalizer.strip_accents", normalizer->strip_accents);
  write_tokens(definition, size, header);
  for (const auto& [role, id] : {std::pair{"bos", definition.before_text.front()},
                                 {"seperator", definition.after_text.front()},
                                 {"unknown", *definition.vocabulary.unknown}}) {
    header.add(fmt::format("tokenizer.ggml.{}_token_id", role), static_cast<std::uint32_t>(id));
  }
}

}  // namespace

void write_gguf(const Definition& definition, std::size_t size, GgufHeader& header) {
  if (definition.vocabulary.alphabet == Alphabet::kWordPieces)
    return write_bert(definition, size, header);
  if (definition.vocabulary.alphabet == Alphabet::kBytes) {
    const std::string_view preset = find_gguf_preset(definition);
    if (preset.empty()) base::fail("GGUF has no name for the way this tokenizer splits a text");
    header.add("tokenizer.ggml.model", "gpt2");
    header.add("tokenizer.ggml.pre", preset);
    header.add("tokenizer.ggml.merges", list_merges(definition.vocabulary));
  } else if (is_like_gemma4(definition)) {
    header.add("tokenizer.ggml.model", "gemma4");
    header.add("tokenizer.ggml.merges", list_merges(definition.vocabulary));
  } else {
    header.add("tokenizer.ggml.model", "llama");
    header.add("tokenizer.ggml.scores", list_scores(definition.vocabulary, size));
    header.add_flag("tokenizer.ggml.add_space_prefix", definition.strip_leading_space);
  }
  write_tokens(definition, size, header);
  const auto name = [&](std::string_view role, std::optional<TokenId> id) {
    if (id && std::cmp_less(*id, size))
      header.add(fmt::format("tokenizer.ggml.{}_token_id", role), static_cast<std::uint32_t>(*id));
  };
  const NamedTokens& named = definition.named;
  for (const auto& [role, token] : {std::pair{"bos", named.bos},
                                    {"eos", named.eos},
                                    {"unknown", named.unk},
                                    {"padding", named.pad}}) {
    if (token) name(role, token->id);
  }
  const std::vector<TokenId>& ends = definition.declared_ends;
  for (std::size_t i = 0; i < std::min<std::size_t>(ends.size(), 2); ++i)
    name(i == 0 ? "eot" : "eom", ends[i]);
  header.add_flag("tokenizer.ggml.add_bos_token",
                  named.bos && definition.before_text == std::vector{named.bos->id});
  header.add_flag("tokenizer.ggml.add_eos_token",
                  named.eos && definition.after_text == std::vector{named.eos->id});
}

}  // namespace larder::text
