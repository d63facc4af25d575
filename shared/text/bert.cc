// What BERT's tokenizer does around its vocabulary, which vocab.txt and a GGUF leave unsaid.
#include "shared/text/readers.h"
#include "shared/text/unicode.h"

namespace larder::text {

void read_vocab_txt(std::string_view text, Definition& definition) {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  check_utf8(text, "the vocabulary");
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<std::string>& tokens = definition.vocabulary.tokens;
  while (!text.empty()) {
    if (tokens.size() == kMaxTokens) base::fail("there are more than {} tokens", kMaxTokens);
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    tokens.emplace_back(line);
  }
  apply_bert_pipeline({}, definition);
}

void apply_bert_pipeline(const BertNormalizer& normalizer, Definition& definition) {
  definition.vocabulary.alphabet = Alphabet::kWordPieces;
  definition.normalizer = {normalizer};
  definition.pre_tokenizer = {Split{std::string(kBertPattern), false}};
  definition.strip_leading_space = true;
}

void apply_bert_frames(TokenId classifier, TokenId separator, Definition& definition) {
  definition.before_text = {classifier};
  definition.after_text = {separator};
  definition.pair = {{.token = classifier},
                     {.text = 0},
                     {.token = separator},
                     {.text = 1, .type = 1},
                     {.token = separator, .type = 1}};
}

}  // namespace larder::text
