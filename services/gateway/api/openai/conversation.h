// Reads the conversation in an OpenAI chat body, as part of a route's first step.
#pragma once

#include "services/gateway/api/chat.h"

namespace larder::gateway::openai {

// A body's messages, tools, template variables and response format.
api::Chat read_chat(const api::Call& call);

}  // namespace larder::gateway::openai
