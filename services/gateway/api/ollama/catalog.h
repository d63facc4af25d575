// Ollama's routes that describe the models, and load none. Each gives its reply's JSON.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "services/gateway/generation/model.h"
#include "services/gateway/generation/request_error.h"
#include "shared/roster/roster.h"

namespace larder::gateway::ollama {

std::string list_models(const roster::Roster& roster);
std::string list_loaded(const roster::Roster& roster);
std::string describe_version(const roster::Roster& roster);

// Unless the model is `loaded`, this reads its headers, so the loop's thread must not call it.
std::string show_model(const roster::Entry& entry, const generation::Model* loaded);

// For the routes that change Ollama's store of models, with what to do in their place.
std::optional<generation::RequestError> refusal_of(std::string_view path);

}  // namespace larder::gateway::ollama
