// Ollama's routes that run a model.
#pragma once

#include "services/gateway/api/route.h"

namespace larder::gateway::ollama {

void refuse_unloading(const api::Field& body);
api::Start complete_chat(const api::Call& call);
api::Start complete_text(const api::Call& call);

}  // namespace larder::gateway::ollama
