// Reads the conversation in an OpenAI chat body, as part of a route's first step.
#pragma once

#include "services/gateway/api/chat.h"
#include "services/gateway/api/openai/calls.h"

namespace larder::gateway::openai {

// A body's messages, tools, template variables and response format.
api::Chat read_chat(const api::Call& call);

// The shapes in which that body expects calls to come back.
CallForm read_call_form(const api::Field& body);

}  // namespace larder::gateway::openai
