// What a request asks of the model: its prompt, and the grammar that binds its answer.
#pragma once

#include "services/gateway/api/chat.h"

namespace larder::gateway::api {

// Fills in the prompt, how the answer is parsed, and any grammar.
void ask(const generation::Model& model, Chat chat, generation::Request& request);

// For a text completion: empty, unless the body gives the answer a format.
wire::Grammar text_grammar(const Call& call);

}  // namespace larder::gateway::api
