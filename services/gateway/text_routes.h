// llama.cpp's and vLLM's routes for looking at the tokenizer and the chat template. They need no
// compute.
#pragma once

#include "services/gateway/api/route.h"

namespace larder::gateway {

api::Start tokenize(const api::Call& call);
api::Start detokenize(const api::Call& call);
api::Start apply_template(const api::Call& call);

}  // namespace larder::gateway
