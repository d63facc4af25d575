#include "shared/text/ending_tokens.h"

#include <algorithm>
#include <array>
#include <set>

namespace larder::text {
namespace {

constexpr auto kKnownEnds = std::to_array<std::string_view>(
    {"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>", "<|endoftext|>",
     "<|end_of_text|>", "<end_of_turn>", "<end_of_utterance>", "</s>", "<eos>", "<EOT>", "_<EOT>",
     "[EOT]", "[EOS]", "<｜end▁of▁sentence｜>", "<|end_of_msg|>",
     "<|content_model_end_sampling|>"});

}  // namespace

std::vector<TokenId> ending_tokens(const Definition& definition) {
  const auto has = [&](std::string_view content) {
    return std::any_of(definition.added.begin(), definition.added.end(),
                       [&](const AddedToken& token) { return token.content == content; });
  };
  // In gpt-oss's format <|end|> closes one message of an answer that goes on.
  const bool harmony = has("<|return|>") && has("<|call|>");

  std::set<TokenId> ids(definition.declared_ends.begin(), definition.declared_ends.end());
  if (definition.named.eos) ids.insert(definition.named.eos->id);
  for (const AddedToken& token : definition.added) {
    if (harmony && token.content == "<|end|>") {
      ids.erase(token.id);
    } else if (std::find(kKnownEnds.begin(), kKnownEnds.end(), token.content) != kKnownEnds.end()) {
      ids.insert(token.id);
    }
  }
  return {ids.begin(), ids.end()};
}

}  // namespace larder::text
