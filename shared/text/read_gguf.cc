#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>

#include "shared/checkpoint/keys.h"
#include "shared/text/readers.h"
#include "shared/text/write_gguf.h"

namespace larder::text {
namespace {

using base::fail;
using base::Json;

// The keys under tokenizer.ggml, with the lists that only a tokenizer has.
class Keys : public checkpoint::Keys {
 public:
  explicit Keys(const Json& metadata)
      : checkpoint::Keys(metadata, "metadata", kPrefix), metadata_(&metadata) {}

  const Json& strings(const std::string& name) const {
    const Json& values = list(name);
    if (!std::all_of(values.begin(), values.end(), std::mem_fn(&Json::is_string))) {
      refuse(name, "must hold text");
    }
    return values;
  }

  const Json& number_per_token(const std::string& name) const {
    const Json& values = list(name);
    if (values.size() != list("tokens").size() ||
        !std::all_of(values.begin(), values.end(), std::mem_fn(&Json::is_number))) {
      refuse(name, fmt::format("must hold a number for each of {} tokens", list("tokens").size()));
    }
    return values;
  }

  std::optional<NamedToken> token(std::string_view role, std::int64_t fallback = -1) const {
    const std::string key = fmt::format("{}_token_id", role);
    const auto id = static_cast<std::int64_t>(number(key, -1, UINT32_MAX).value_or(fallback));
    if (id == -1 || id == UINT32_MAX) return std::nullopt;  // both mean that the model has none
    const Json& tokens = list("tokens");
    if (std::cmp_greater_equal(id, tokens.size())) {
      refuse(key, fmt::format("there are {} tokens", tokens.size()));
    }
    return NamedToken{static_cast<TokenId>(id), tokens[id].get<std::string>()};
  }

  // Ollama's list. What is not a token's id is passed over, as Ollama passes it over.
  std::vector<TokenId> listed_ends() const {
    std::vector<TokenId> ids;
    if (!is_list("eos_token_ids")) return ids;
    for (const Json& id : list("eos_token_ids")) {
      if (id.is_number_integer() && id.get<std::uint64_t>() < list("tokens").size())
        ids.push_back(id.get<TokenId>());
    }
    return ids;
  }

 private:
  static constexpr const char* kPrefix = "tokenizer.ggml.";

  const Json& list(const std::string& name) const {
    if (!has(name) || !metadata_->at(kPrefix + name).is_array()) refuse(name, "must be a list");
    return metadata_->at(kPrefix + name);
  }

  const Json* metadata_;
};

// Converters fill a vocabulary up to the embedding's rows with "[PAD0]" and so on. Ollama's, and
// llama.cpp's early ones, mark these as added tokens, which a user's text could then spell.
bool is_padding(std::string_view token) {
  constexpr std::string_view kStart = "[PAD";
  return token.starts_with(kStart) && token.ends_with(']') && token.size() > kStart.size() + 1 &&
         token.find_first_not_of("0123456789", kStart.size()) == token.size() - 1;
}

void read_tokens(const Keys& keys, Definition& definition) {
  const Json& listed = keys.strings("tokens");
  if (listed.empty() || listed.size() > kMaxTokens) {
    fail("tokenizer.ggml.tokens has {} entries, not 1 to {}", listed.size(), kMaxTokens);
  }
  std::vector<std::string>& tokens = definition.vocabulary.tokens;
  tokens.reserve(listed.size());
  for (const Json& token : listed) tokens.push_back(token.get<std::string>());
  if (!keys.has("token_type")) return;

  const Json& types = keys.number_per_token("token_type");
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    const auto type = static_cast<TokenType>(types[id].get<int>());
    const bool special = type == TokenType::kControl || type == TokenType::kUnknown;
    const bool added = type == TokenType::kUserDefined;
    if (type == TokenType::kUnused || (added && is_padding(tokens[id]))) {
      tokens[id].clear();
    } else if (special || added) {
      definition.added.push_back({static_cast<TokenId>(id), tokens[id], special});
    }
  }
}

// Ollama writes "default" for a pre-tokenizer that it does not recognise, and then goes by the
// model. The first Llama 3 files have no name at all.
std::string pre_tokenizer_name(const Json& metadata, const Keys& keys,
                               const std::vector<std::string>& tokens) {
  constexpr auto kByArchitecture =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"gptoss", "gpt-4o"},
                                                                    {"qwen3", "qwen2"},
                                                                    {"qwen3moe", "qwen2"},
                                                                    {"qwen3next", "qwen2"},
                                                                    {"qwen35", "qwen35"},
                                                                    {"qwen35moe", "qwen35"}});
  constexpr std::size_t kLlama3TurnEnd = 128009;
  const std::optional<std::string> given = keys.text("pre");
  if (given.value_or("default") != "default") return *given;
  const auto architecture = checkpoint::Keys(metadata, "metadata").text("general.architecture");
  for (const auto& [known, name] : kByArchitecture) {
    if (architecture == known) return std::string(name);
  }
  if (tokens.size() > kLlama3TurnEnd && tokens[kLlama3TurnEnd] == "<|eot_id|>") return "llama-bpe";
  return keys.required("pre", given);
}

void read_merges(const Keys& keys, Definition& definition) {
  for (const Json& merge : keys.strings("merges")) {
    definition.vocabulary.add_merge(merge.get_ref<const std::string&>());
  }
  if (keys.flag("add_space_prefix").value_or(false)) {
    fail("tokenizer.ggml.add_space_prefix is not supported with listed merges");
  }
  definition.named = {keys.token("bos"), keys.token("eos"), keys.token("unknown"),
                      keys.token("padding")};
}

// SentencePiece's alphabet, but listed merges.
void read_gemma4(const Keys& keys, Definition& definition) {
  read_merges(keys, definition);
  Vocabulary& vocabulary = definition.vocabulary;
  vocabulary.alphabet = Alphabet::kCharacters;
  vocabulary.byte_fallback = vocabulary.fuse_unknown = true;
  if (definition.named.unk) vocabulary.unknown = definition.named.unk->id;
  definition.normalizer.emplace_back(Replace{" ", std::string(kSpaceMark)});
}

void read_sentencepiece(const Keys& keys, Definition& definition) {
  Vocabulary& vocabulary = definition.vocabulary;
  vocabulary.alphabet = Alphabet::kCharacters;
  vocabulary.byte_fallback = vocabulary.fuse_unknown = true;
  for (const Json& score : keys.number_per_token("scores")) {
    vocabulary.scores.push_back(score.get<float>());
    if (std::isnan(vocabulary.scores.back())) fail("tokenizer.ggml.scores holds a NaN");
  }
  if (keys.flag("remove_extra_whitespaces").value_or(false)) {
    fail("tokenizer.ggml.remove_extra_whitespaces is not supported");
  }
  definition.strip_leading_space = keys.flag("add_space_prefix").value_or(true);
  if (definition.strip_leading_space) definition.normalizer.emplace_back(Prepend{" "});
  definition.normalizer.emplace_back(Replace{" ", std::string(kSpaceMark)});
  // The ids that SentencePiece gives them unless told otherwise.
  definition.named = {keys.token("bos", 1), keys.token("eos", 2), keys.token("unknown", 0),
                      keys.token("padding")};
  if (definition.named.unk) vocabulary.unknown = definition.named.unk->id;
}

// llama.cpp's converter marks the start of a word, where BERT marks its continuation. Its early
// releases left tokens in brackets as they were.
void read_bert(const Keys& keys, Definition& definition) {
  for (std::string& token : definition.vocabulary.tokens) {
    if (token.starts_with(kSpaceMark) && token != kSpaceMark) {
      token.erase(0, kSpaceMark.size());
    } else if (!token.empty() && !(token.starts_with('[') && token.ends_with(']'))) {
      token.insert(0, kContinuationMark);
    }
  }
  for (AddedToken& token : definition.added) {
    token.normalized = !token.special;
    if (token.content.starts_with(kSpaceMark)) token.content.erase(0, kSpaceMark.size());
  }
  const bool lowercase = keys.flag("normalizer.lowercase").value_or(true);
  apply_bert_pipeline({.strip_accents = keys.flag("normalizer.strip_accents").value_or(lowercase),
                       .lowercase = lowercase},
                      definition);
  // The ids are those of BERT's own vocabularies, and the misspelling is GGUF's.
  const auto id_of = [&](std::string_view role, std::int64_t usual) {
    return keys.required(fmt::format("{}_token_id", role), keys.token(role, usual)).id;
  };
  definition.vocabulary.unknown = id_of("unknown", 100);
  definition.named = {.unk = keys.token("unknown", 100), .pad = keys.token("padding")};
  apply_bert_frames(id_of(keys.has("cls_token_id") ? "cls" : "bos", 101), id_of("seperator", 102),
                    definition);
}

}  // namespace

Definition read_gguf(const Json& metadata) {
  const Keys keys(metadata);
  const std::string model = keys.required("model", keys.text("model"));
  if (model != "gpt2" && model != "llama" && model != "gemma4" && model != "bert") {
    fail("the tokenizer model \"{:.80}\" is not supported, only gpt2, llama, gemma4 and bert",
         model);
  }
  Definition definition;
  read_tokens(keys, definition);
  if (model == "bert") {
    read_bert(keys, definition);
    return definition;
  }
  bool wants_bos = true;
  if (model == "gemma4" || (keys.text("pre") == "gemma4" && keys.has("merges"))) {
    read_gemma4(keys, definition);
  } else if (model == "gpt2") {
    wants_bos = apply_gguf_preset(pre_tokenizer_name(metadata, keys, definition.vocabulary.tokens),
                                  definition);
    read_merges(keys, definition);
  } else {
    read_sentencepiece(keys, definition);
  }

  const NamedTokens& named = definition.named;
  // The first Gemma 4 files deny that the model needs one.
  if (named.bos && (model == "gemma4" || keys.flag("add_bos_token").value_or(wants_bos)))
    definition.before_text = {named.bos->id};
  if (named.eos && keys.flag("add_eos_token").value_or(false))
    definition.after_text = {named.eos->id};
  definition.declared_ends = keys.listed_ends();
  for (const std::string_view role : {"eot", "eom"}) {
    if (const auto token = keys.token(role)) definition.declared_ends.push_back(token->id);
  }
  return definition;
}

}  // namespace larder::text
