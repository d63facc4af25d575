// Reads the conversation in a body of Ollama's, as part of a route's first step.
#pragma once

#include "services/gateway/api/chat.h"

namespace larder::gateway::ollama {

// Both with `think` and `format`. The first has `messages` and `tools`, and the second has
// `system`, `prompt` and `images`.
api::Chat read_chat(const api::Call& call);
api::Chat read_single_turn(const api::Call& call);

// `format`: "json" or a schema. It may borrow from the body.
std::optional<grammar::Shape> read_shape(const api::Field& body);

}  // namespace larder::gateway::ollama
