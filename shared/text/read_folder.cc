#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "shared/base/units.h"
#include "shared/checkpoint/input_file.h"
#include "shared/checkpoint/keys.h"
#include "shared/text/pattern.h"
#include "shared/text/readers.h"

namespace larder::text {
namespace {

using base::fail;
using base::Json;

constexpr std::uint64_t kMaxFileBytes = 256 * base::kMiB;

// Null and absent are the same, in these files.
const Json* member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

bool flag(const Json& object, const char* key, bool fallback = false) {
  return checkpoint::Keys(object, "bad value").flag(key).value_or(fallback);
}

std::string text_of(const Json& object, const char* key, std::string_view fallback = "") {
  return checkpoint::Keys(object, "bad value").text(key).value_or(std::string(fallback));
}

// One part of the pipeline as a flat list. A Sequence holds its steps under `list_key`.
std::vector<const Json*> steps_of(const Json* part, const char* list_key) {
  if (part == nullptr) return {};
  if (text_of(*part, "type") != "Sequence") return {part};
  std::vector<const Json*> steps;
  for (const Json& inner : part->at(list_key)) {
    for (const Json* step : steps_of(&inner, list_key)) steps.push_back(step);
  }
  return steps;
}

[[noreturn]] void refuse(std::string_view part, const Json& step) {
  fail("the {} {} is not supported: {:.200}", part, text_of(step, "type"), base::dump_json(step));
}

std::string literal_pattern(const Json& step) { return text_of(step.at("pattern"), "String"); }

NormalizerStep read_normalizer(const Json& step) {
  const std::string type = text_of(step, "type");
  if (type == "NFC") return Nfc{};
  if (type == "BertNormalizer") {
    const bool lowercase = flag(step, "lowercase", true);
    return BertNormalizer{flag(step, "clean_text", true), flag(step, "handle_chinese_chars", true),
                          flag(step, "strip_accents", lowercase), lowercase};
  }
  if (type == "Prepend") return Prepend{text_of(step, "prepend")};
  if (type == "Replace" && !literal_pattern(step).empty()) {
    return Replace{literal_pattern(step), text_of(step, "content")};
  }
  refuse("normalizer", step);
}

Split read_split(const Json& step) {
  const std::string behavior = text_of(step, "behavior");
  const bool only_matches = behavior == "Removed" && flag(step, "invert");
  if (behavior != "Isolated" && !only_matches) refuse("pre-tokenizer", step);
  return {text_of(step.at("pattern"), "Regex", quote_pattern(literal_pattern(step))),
          !only_matches};
}

// Gemma's tokenizer splits at spaces after it has replaced them all.
bool splits_nothing(const Json& step, const Definition& definition) {
  const auto* last =
      definition.normalizer.empty() ? nullptr : std::get_if<Replace>(&definition.normalizer.back());
  return last != nullptr && last->from == " " && last->to == kSpaceMark &&
         literal_pattern(step) == " " && !flag(step, "invert");
}

std::string prepend_scheme(const Json& metaspace) {
  return flag(metaspace, "add_prefix_space", true) ? text_of(metaspace, "prepend_scheme", "always")
                                                   : "never";
}

void read_pre_tokenizer(const Json& root, Definition& definition) {
  std::vector<PreTokenizerStep>& steps = definition.pre_tokenizer;
  const std::string mark(kSpaceMark);
  const bool of_words = definition.vocabulary.alphabet == Alphabet::kWordPieces;
  for (const Json* step : steps_of(member(root, "pre_tokenizer"), "pretokenizers")) {
    const std::string type = text_of(*step, "type");
    if (definition.vocabulary.alphabet == Alphabet::kBytes) {
      fail("the pre-tokenizer {} is not supported after ByteLevel", type);
    }
    if (type == "Split") {
      if (!steps.empty() || !splits_nothing(*step, definition))
        steps.emplace_back(read_split(*step));
    } else if (type == "Digits") {
      steps.emplace_back(Split{flag(*step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)"});
    } else if (type == "BertPreTokenizer") {
      steps.emplace_back(Split{std::string(kBertPattern), false});
    } else if (type == "ByteLevel" && !of_words) {
      if (flag(*step, "add_prefix_space")) steps.emplace_back(EnsurePrefix{" "});
      if (flag(*step, "use_regex", true)) steps.emplace_back(Split{std::string(kGpt2Pattern)});
      definition.vocabulary.alphabet = Alphabet::kBytes;
    } else if (type == "Metaspace" && text_of(*step, "replacement") == mark) {
      const std::string scheme = prepend_scheme(*step);
      if (scheme != "always" && scheme != "first" && scheme != "never") {
        refuse("pre-tokenizer", *step);
      }
      steps.emplace_back(Replace{" ", mark});
      if (scheme != "never") steps.emplace_back(EnsurePrefix{mark, scheme == "first"});
      if (flag(*step, "split", true)) steps.emplace_back(Split{fmt::format("{0}[^{0}]*", mark)});
    } else {
      refuse("pre-tokenizer", *step);
    }
  }
}

// Tokens decode by their alphabet, so the decoder has to say the same, and one thing more: whether
// a text's first space is taken off.
void read_decoder(const Json& root, Definition& definition) {
  std::string types;
  for (const Json* step : steps_of(member(root, "decoder"), "decoders")) {
    const std::string type = text_of(*step, "type");
    bool known = true;
    if (type == "Replace") {
      known = literal_pattern(*step) == kSpaceMark && text_of(*step, "content") == " ";
    } else if (type == "Strip") {
      known = text_of(*step, "content") == " " && step->at("start") == 1 && step->at("stop") == 0;
      definition.strip_leading_space = true;
    } else if (type == "Metaspace") {
      known = text_of(*step, "replacement") == kSpaceMark;
      definition.strip_leading_space = prepend_scheme(*step) != "never";
    } else if (type == "WordPiece") {
      known = text_of(*step, "prefix", kContinuationMark) == kContinuationMark;
      definition.vocabulary.attach_punctuation = flag(*step, "cleanup", true);
      definition.strip_leading_space = true;
    }
    if (!known) refuse("decoder", *step);
    types.append(types.empty() ? "" : ", ").append(type);
  }
  const Alphabet alphabet = definition.vocabulary.alphabet;
  const bool fits = alphabet == Alphabet::kBytes ? types == "ByteLevel"
                    : alphabet == Alphabet::kWordPieces
                        ? types == "WordPiece"
                        : types == "Metaspace" || types == "Replace, ByteFallback, Fuse" ||
                              types == "Replace, ByteFallback, Fuse, Strip";
  if (!fits) fail("the decoder [{:.200}] is not supported with this pre-tokenizer", types);
}

// Empty if the template has no such form, or names a token that it does not list.
std::vector<PairPart> read_pair(const Json& processor) {
  const Json* items = member(processor, "pair");
  if (items == nullptr) return {};
  std::vector<PairPart> parts;
  for (const Json& item : *items) {
    const Json* token = member(item, "SpecialToken");
    const Json& named = token != nullptr ? *token : item.at("Sequence");
    const std::uint32_t type = checkpoint::Keys(named, "bad value").count("type_id").value_or(0);
    const std::string name = text_of(named, "id");
    if (token == nullptr) {
      parts.push_back({.text = name == "B" ? 1U : 0U, .type = type});
      continue;
    }
    const Json* listed = member(processor.at("special_tokens"), name.c_str());
    if (listed == nullptr) return {};
    for (const Json& id : listed->at("ids"))
      parts.push_back({.token = to_token_id(id), .type = type});
  }
  return parts;
}

void read_post_processor(const Json& root, Definition& definition) {
  definition.pair = {{.text = 0}, {.text = 1, .type = 1}};
  for (const Json* step : steps_of(member(root, "post_processor"), "processors")) {
    const std::string type = text_of(*step, "type");
    if (type == "ByteLevel") continue;  // it only moves offsets
    if (type == "BertProcessing") {
      apply_bert_frames(to_token_id(step->at("cls").at(1)), to_token_id(step->at("sep").at(1)),
                        definition);
      continue;
    }
    if (type != "TemplateProcessing") refuse("post-processor", *step);
    definition.pair = read_pair(*step);
    std::vector<TokenId> before;
    int texts = 0;
    for (const Json& item : step->at("single")) {
      const Json* token = member(item, "SpecialToken");
      if (token == nullptr) {
        ++texts;
        continue;
      }
      for (const Json& id : step->at("special_tokens").at(text_of(*token, "id")).at("ids")) {
        (texts == 0 ? before : definition.after_text).push_back(to_token_id(id));
      }
    }
    if (texts != 1) refuse("post-processor", *step);
    definition.before_text.insert(definition.before_text.begin(), before.begin(), before.end());
  }
}

std::optional<TokenId> find_token(const Definition& definition, std::string_view content) {
  for (const AddedToken& token : definition.added) {
    if (token.content == content) return token.id;
  }
  const std::vector<std::string>& tokens = definition.vocabulary.tokens;
  const auto found = std::find(tokens.begin(), tokens.end(), content);
  if (found == tokens.end()) return std::nullopt;
  return static_cast<TokenId>(found - tokens.begin());
}

void read_word_piece(const Json& model, Vocabulary& vocabulary) {
  if (text_of(model, "continuing_subword_prefix", kContinuationMark) != kContinuationMark)
    fail("model.continuing_subword_prefix must be {}", kContinuationMark);
  vocabulary.alphabet = Alphabet::kWordPieces;
  if (const auto most = checkpoint::Keys(model, "bad value").count("max_input_chars_per_word"))
    vocabulary.max_word_characters = *most;
}

void read_bpe(const Json& model, Vocabulary& vocabulary) {
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json* value = member(model, key);
    if (value != nullptr && *value != "" && *value != 0) fail("model.{} is not supported", key);
  }
  vocabulary.alphabet = Alphabet::kCharacters;  // until a ByteLevel step says otherwise
  if (!model.at("merges").is_array()) fail("model.merges is not a list");
  vocabulary.ignore_merges = flag(model, "ignore_merges");
  vocabulary.byte_fallback = flag(model, "byte_fallback");
  vocabulary.fuse_unknown = flag(model, "fuse_unk");
}

void read_model(const Json& model, Definition& definition) {
  // The oldest files do not name the type.
  const char* implied = model.contains("merges")                     ? "BPE"
                        : model.contains("max_input_chars_per_word") ? "WordPiece"
                                                                     : "without a type";
  const std::string type = text_of(model, "type", implied);
  if (type != "BPE" && type != "WordPiece")
    fail("the tokenizer model {:.80} is not supported, only BPE and WordPiece", type);
  Vocabulary& vocabulary = definition.vocabulary;
  if (vocabulary.tokens.empty()) fail("model.vocab has no tokens");
  (type == "BPE" ? read_bpe : read_word_piece)(model, vocabulary);
  const std::string unknown = text_of(model, "unk_token");
  if (!unknown.empty()) vocabulary.unknown = find_token(definition, unknown);
}

void add_token(const Json& id, const Json& entry, Definition& definition) {
  AddedToken token{.id = to_token_id(id),
                   .content = entry.at("content").get<std::string>(),
                   .special = flag(entry, "special"),
                   .lstrip = flag(entry, "lstrip"),
                   .rstrip = flag(entry, "rstrip"),
                   .single_word = flag(entry, "single_word")};
  token.normalized = flag(entry, "normalized", !token.special);
  const std::vector<std::string>& tokens = definition.vocabulary.tokens;
  const auto index = static_cast<std::size_t>(token.id);
  token.verbatim = token.special || index >= tokens.size() || tokens[index] != token.content;
  definition.added.push_back(std::move(token));
}

void read_tokenizer_json(std::string_view text, Definition& definition) {
  const Json root = parse_tokenizer_json(text, definition.vocabulary);
  if (const Json* added = member(root, "added_tokens")) {
    for (const Json& entry : *added) add_token(entry.at("id"), entry, definition);
  }
  read_model(root.at("model"), definition);
  for (const Json* step : steps_of(member(root, "normalizer"), "normalizers")) {
    definition.normalizer.push_back(read_normalizer(*step));
  }
  read_pre_tokenizer(root, definition);
  read_post_processor(root, definition);
  read_decoder(root, definition);
}

// Such as "eos_token". Empty if it is not given.
std::string token_text(const Json& settings, const char* key) {
  const Json* value = member(settings, key);
  if (value == nullptr) return {};
  return value->is_object() ? text_of(*value, "content") : text_of(settings, key);
}

// transformers' BertTokenizer makes its normalizer from these settings, whatever tokenizer.json
// has.
void read_bert_case(const Json& settings, Definition& definition) {
  const std::string name = text_of(settings, "tokenizer_class");
  if (name == "PreTrainedTokenizerFast" || name == "TokenizersBackend") return;
  for (NormalizerStep& step : definition.normalizer) {
    auto* bert = std::get_if<BertNormalizer>(&step);
    if (bert == nullptr) continue;
    bert->lowercase = flag(settings, "do_lower_case", true);
    bert->strip_accents = flag(settings, "strip_accents", bert->lowercase);
    bert->space_ideographs = flag(settings, "tokenize_chinese_chars", true);
  }
}

// vocab.txt marks no token as special, so the settings name them, or they have their usual names.
void find_bert_specials(const Json& settings, Definition& definition) {
  const auto mark = [&](const char* key, const char* usual, bool needed) {
    std::string text = token_text(settings, key);
    if (text.empty()) text = usual;
    const std::optional<TokenId> id = find_token(definition, text);
    if (!id && needed) fail("{} \"{:.80}\" is not in the vocabulary", key, text);
    if (id && std::ranges::count(definition.added, *id, &AddedToken::id) == 0)
      definition.added.push_back({*id, text, true});
    return id;
  };
  mark("pad_token", "[PAD]", false);
  mark("mask_token", "[MASK]", false);
  definition.vocabulary.unknown = mark("unk_token", "[UNK]", true);
  const TokenId classifier = *mark("cls_token", "[CLS]", true);
  apply_bert_frames(classifier, *mark("sep_token", "[SEP]", true), definition);
}

// Where older releases of transformers list the tokens that follow those of vocab.txt.
void read_added_tokens(const Json& listed, Definition& definition) {
  std::set<TokenId> known;
  for (const AddedToken& token : definition.added) known.insert(token.id);
  for (const auto& [content, id] : listed.items()) {
    if (!known.contains(to_token_id(id))) add_token(id, {{"content", content}}, definition);
  }
}

// Both of the smaller files. What is named already stays.
void read_settings(const Json& settings, Definition& definition) {
  if (const Json* added = member(settings, "added_tokens_decoder")) {
    std::set<TokenId> known;
    for (const AddedToken& token : definition.added) known.insert(token.id);
    for (const auto& [key, entry] : added->items()) {
      const Json id = base::parse_json(key, "added_tokens_decoder");
      if (!known.contains(to_token_id(id))) add_token(id, entry, definition);
    }
  }
  const auto name = [&](const char* key, std::optional<NamedToken>& named, bool needed) {
    if (named) return;
    const std::string text = token_text(settings, key);
    if (text.empty()) return;
    const std::optional<TokenId> id = find_token(definition, text);
    if (!id && needed) fail("{} \"{:.80}\" is not in the vocabulary", key, text);
    if (id) named = NamedToken{*id, text};
  };
  name("bos_token", definition.named.bos, true);
  name("eos_token", definition.named.eos, true);
  name("unk_token", definition.named.unk, false);
  name("pad_token", definition.named.pad, false);
}

// Runs `read`, and puts the file's name before any complaint.
void within(std::string_view file, const auto& read) {
  try {
    read();
  } catch (const base::Error& error) {
    fail("{}: {}", file, error.what());
  } catch (const Json::exception& error) {
    fail("{}: {:.200}", file, error.what());
  }
}

}  // namespace

Definition read_folder(const checkpoint::Checkpoint& model) {
  const std::filesystem::path& folder = model.path;
  const checkpoint::Held& held = model.sources.held;
  struct Source {
    std::string_view name;
    void (*read)(std::string_view, Definition&);
  };
  constexpr auto kSources = std::to_array<Source>({{"tokenizer.json", read_tokenizer_json},
                                                   {"tiktoken.model", read_tiktoken},
                                                   {"vocab.txt", read_vocab_txt}});
  const auto is_there = [&](std::string_view name) {
    return checkpoint::is_present(folder / name, held);
  };
  const auto source = std::ranges::find_if(kSources, is_there, &Source::name);
  if (source == kSources.end()) {
    fail(
        "there is no tokenizer.json, tiktoken.model or vocab.txt (tokenizer.model is not "
        "supported)");
  }
  const checkpoint::InputFile input(folder / source->name, held);
  if (input.bytes() > kMaxFileBytes) input.fail("larger than {} bytes", kMaxFileBytes);
  Definition definition;
  within(source->name, [&] { source->read(input.read(0, input.bytes()), definition); });

  const auto with_file = [&](std::string_view name, const auto& read) {
    if (!is_there(name)) return;
    const Json object = checkpoint::read_json_object(folder / name, held);
    within(name, [&] { read(object); });
  };
  Json names = Json::object();
  with_file("tokenizer_config.json", [&](const Json& settings) {
    read_settings(settings, definition);
    read_bert_case(settings, definition);
    names = settings;
  });
  with_file("special_tokens_map.json", [&](const Json& settings) {
    read_settings(settings, definition);
    names.update(settings);
  });
  if (source->read == read_vocab_txt) {
    within(source->name, [&] { find_bert_specials(names, definition); });
    with_file("added_tokens.json",
              [&](const Json& listed) { read_added_tokens(listed, definition); });
  }
  return definition;
}

}  // namespace larder::text
