// Log-probabilities, as the values of a reply's members. The document borrows the tokens and the
// tokenizer.
#pragma once

#include "services/gateway/api/document.h"
#include "services/gateway/generation/generation.h"

namespace larder::gateway::openai {

struct Scores {
  generation::Tokens tokens;
  std::size_t alternatives;  // to show for each, which may have more
  const text::Tokenizer& tokenizer;
};

// A choice's "logprobs".
void add_text_logprobs(api::Document& document, const Scores& scores);
void add_chat_logprobs(api::Document& document, const Scores& scores);

// llama.cpp's "completion_probabilities".
void add_probabilities(api::Document& document, const Scores& scores);

// vLLM's "prompt_logprobs", from the prompt's tokens after the first.
void add_prompt_logprobs(api::Document& document, const Scores& scores);

}  // namespace larder::gateway::openai
