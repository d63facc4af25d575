// A generation's events as OpenAI's completions.
#pragma once

#include "services/gateway/api/answer.h"
#include "services/gateway/api/openai/calls.h"

namespace larder::gateway::openai {

enum class Dialect { kOpenAi, kLlamaCpp };

// What a request asks of its reply's form.
struct Form {
  Dialect dialect = Dialect::kOpenAi;
  bool chat = false;
  bool stream = false;
  bool include_usage = false;
  bool echo = false;
  // Each is the number of alternatives for a token.
  std::optional<std::uint32_t> logprobs;
  std::optional<std::uint32_t> prompt_logprobs;
  bool token_ids = false;
  bool progress = false;
  std::size_t choices_each = 1;  // for each prompt
  CallForm calls;
};

std::unique_ptr<api::Wording> make_wording(const generation::Model& model, const Form& form,
                                           const std::string& id);

}  // namespace larder::gateway::openai
