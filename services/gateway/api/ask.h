// What a request asks of the model: its prompt, and the grammar that binds its answer.
#pragma once

#include "services/gateway/api/chat.h"
#include "services/gateway/generation/infill.h"

namespace larder::gateway::api {

// Fills in the prompt, how the answer is parsed, and any grammar.
void ask(const generation::Model& model, Chat chat, generation::Request& request);

// Fills in the prompt and its stop tokens. A model that cannot do it refuses `suffix` with
// `status`.
void ask_for_middle(const Call& call, const generation::Infill& infill, const Field& suffix,
                    int status, generation::Request& request);

// For a text completion: empty, unless the answer has a format.
wire::Grammar text_grammar(std::optional<grammar::Shape> format);

}  // namespace larder::gateway::api
