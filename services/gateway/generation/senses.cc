#include "services/gateway/generation/senses.h"

#include <algorithm>

#include "shared/families/senses.h"

namespace larder::gateway::generation {

std::string Senses::json() const {
  return fmt::format(R"({{"vision":{},"audio":{}}})", takes(chat::kImage), takes(chat::kSound));
}

Senses load_senses(const checkpoint::Checkpoint& checkpoint, const base::LoadOptions& options,
                   const text::Tokenizer& tokenizer) {
  families::Senses found = families::describe_senses(checkpoint, options);
  Senses senses{.sight = std::move(found.sight),
                .hearing = std::move(found.hearing),
                .why_not = {std::move(found.why_blind), std::move(found.why_deaf)}};
  const auto settle = [&](chat::Medium medium, auto& sense) {
    if (!sense) return;
    const std::string marker = sense->markers.marker;
    const std::vector<text::TokenId> ids = tokenizer.encode({marker}, text::AddSpecial::kNo);
    const auto token =
        std::ranges::find_if(ids, [&](text::TokenId id) { return tokenizer.bytes(id) == marker; });
    if (token == ids.end()) {
      senses.why_not[medium] = fmt::format("its tokenizer has no token {}", marker);
      sense.reset();
      return;
    }
    senses.markers[medium] = sense->markers;
    senses.marker_tokens[medium] = *token;
  };
  settle(chat::kImage, senses.sight);
  settle(chat::kSound, senses.hearing);
  return senses;
}

}  // namespace larder::gateway::generation
