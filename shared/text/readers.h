// From a checkpoint's files to a Definition. Each refuses, by name, what it does not know.
#pragma once

#include <filesystem>
#include <string_view>

#include "shared/base/json.h"
#include "shared/checkpoint/checkpoint.h"
#include "shared/text/definition.h"

namespace larder::text {

// From a GGUF's key-value pairs.
Definition read_gguf(const base::Json& metadata);

// Fills in what the name in tokenizer.ggml.pre stands for. Returns whether such a model wants a BOS
// where its file does not say.
bool apply_gguf_preset(std::string_view name, Definition& definition);

// The name that splits a text as `definition` does. Empty if there is none.
std::string_view find_gguf_preset(const Definition& definition);

// Kimi's tiktoken.model, which has no special tokens.
void read_tiktoken(std::string_view text, Definition& definition);

// BERT's vocab.txt, with a token on each line, and none marked as special.
void read_vocab_txt(std::string_view text, Definition& definition);

// Makes the vocabulary one of word pieces, with BERT's way of cutting a text into words.
void apply_bert_pipeline(const BertNormalizer& normalizer, Definition& definition);

// [CLS] A [SEP], and [CLS] A [SEP] B [SEP].
void apply_bert_frames(TokenId classifier, TokenId separator, Definition& definition);

// From tokenizer.json, tiktoken.model or vocab.txt, with tokenizer_config.json and
// special_tokens_map.json.
Definition read_folder(const checkpoint::Checkpoint& model);

// Parses tokenizer.json. The tokens and merges go straight into `vocabulary`, since as a tree they
// would take ten times the memory; the rest is returned.
base::Json parse_tokenizer_json(std::string_view text, Vocabulary& vocabulary);

// Throws unless `value` is a whole number below kMaxTokens.
TokenId to_token_id(const base::Json& value);

}  // namespace larder::text
