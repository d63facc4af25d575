// Finds what a template can show, by rendering small conversations whose parts are marked.
#pragma once

#include "services/gateway/chat/abilities.h"

namespace larder::gateway::chat {

// Sets `variant.can`, for requests that have tools or for those that have none. An adaptation is
// taken only if it mends a conversation that failed without it, so a probe that cannot be met
// changes nothing. A template's errors are not passed on.
void probe(Variant& variant, bool with_tools);

}  // namespace larder::gateway::chat
