// OpenAI's Responses. Unknown fields are ignored.
#pragma once

#include "services/gateway/api/route.h"

namespace larder::gateway::responses {

api::Start create_response(const api::Call& call);

}  // namespace larder::gateway::responses
