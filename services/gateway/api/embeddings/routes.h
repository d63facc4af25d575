// The routes of models that embed or rerank.
#pragma once

#include "services/gateway/api/route.h"

namespace larder::gateway::embeddings {

// OpenAI's /v1/embeddings.
api::Start create_embeddings(const api::Call& call);
// Ollama's /api/embed, and its older /api/embeddings.
api::Start embed_as_ollama(const api::Call& call);
api::Start embed_one_as_ollama(const api::Call& call);
// Cohere's and Jina's /v1/rerank.
api::Start rerank(const api::Call& call);

}  // namespace larder::gateway::embeddings
