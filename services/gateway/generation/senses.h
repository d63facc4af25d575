// What the model takes beside text. It never changes, so any thread may read it.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "services/gateway/chat/chat_template.h"
#include "shared/base/options.h"
#include "shared/media/recipe.h"
#include "shared/text/tokenizer.h"

namespace larder::gateway::generation {

struct Senses {
  bool takes(chat::Medium medium) const {
    return medium == chat::kImage ? sight.has_value() : hearing.has_value();
  }
  bool takes_any() const { return sight || hearing; }
  // As llama.cpp's `modalities`.
  std::string json() const;

  std::optional<larder::media::Sight> sight;
  std::optional<larder::media::Hearing> hearing;
  // These go by the medium.
  chat::MediaMarkers markers;
  std::array<text::TokenId, chat::kMedia> marker_tokens{};
  std::array<std::string, chat::kMedia> why_not;  // a clause, such as "it has no vision tower"
};

// A tower whose marker is no token of the tokenizer's cannot be used.
Senses load_senses(const checkpoint::Checkpoint& checkpoint, const base::LoadOptions& options,
                   const text::Tokenizer& tokenizer);

}  // namespace larder::gateway::generation
