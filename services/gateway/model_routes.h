// The bodies of the routes that describe models.
#pragma once

#include <optional>
#include <string>

#include "services/gateway/generation/model.h"
#include "shared/roster/roster.h"

namespace larder::gateway {

// For /v1/models, with the members that OpenAI's clients read, and Anthropic's.
std::string describe_model(const roster::Entry& entry);
std::string list_models(const roster::Roster& roster);

// llama.cpp's /props. Throws a RequestError until compute has been ready.
std::string describe_properties(const generation::Model& model,
                                const std::optional<wire::ComputeStatus>& compute);

// vLLM's /tokenizer_info.
std::string describe_tokenizer(const generation::Model& model);

}  // namespace larder::gateway
