// Tokenizes a rendered prompt, with spans in the place of its images' and sounds' markers.
#pragma once

#include <span>

#include "services/gateway/generation/media_file.h"
#include "services/gateway/generation/model.h"

namespace larder::gateway::generation {

struct SpannedPrompt {
  std::vector<wire::TokenId> tokens;
  std::shared_ptr<const PromptMedia> media;  // null for text alone
};

// The prompt's markers count in `attachments`. Throws a RequestError.
SpannedPrompt tokenize_with_spans(const Model& model, const chat::RenderedPrompt& prompt,
                                  std::span<const Attachment> attachments);

// A file that stands several times in the prompt counts once.
std::size_t held_bytes(const PromptMedia& media);

}  // namespace larder::gateway::generation
