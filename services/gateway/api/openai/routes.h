// OpenAI's two completion routes, and llama.cpp's two. The replies of those have llama.cpp's
// members beside OpenAI's, since clients of both kinds call /completions.
#pragma once

#include "services/gateway/api/route.h"

namespace larder::gateway::openai {

api::Start complete_text(const api::Call& call);
api::Start complete_chat(const api::Call& call);
api::Start complete_as_llama_cpp(const api::Call& call);
api::Start infill(const api::Call& call);

}  // namespace larder::gateway::openai
