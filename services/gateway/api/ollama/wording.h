// Ollama's replies: a JSON object on each line, or one for the whole answer.
#pragma once

#include "services/gateway/api/answer.h"

namespace larder::gateway::ollama {

struct Form {
  std::string model;  // as the request has named it
  bool is_chat = false;
  std::optional<std::uint32_t> logprobs;  // with this many alternatives
  // The prompt, if the reply is to give it back with the answer's tokens.
  std::optional<std::vector<wire::TokenId>> context;
};

std::unique_ptr<api::Wording> make_wording(const generation::Model& model, Form form);

// The whole reply to a request that only loads the model.
std::string loaded_json(const Form& form);

std::string error_json(const generation::RequestError& error);

}  // namespace larder::gateway::ollama
