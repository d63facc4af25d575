// Completion requests, translated. Unknown fields are ignored.
#pragma once

#include "services/gateway/api/openai/wording.h"

namespace larder::gateway::openai {

struct Completion {
  std::vector<generation::Request> requests;  // one for each choice
  Form form;
};

Completion read_text_completion(const api::Call& call, Dialect dialect);
Completion read_infill(const api::Call& call);
Completion read_chat_completion(const api::Call& call);

}  // namespace larder::gateway::openai
