// What the routes share: the fields of any batch, and the reply that waits for its results.
#pragma once

#include "services/gateway/api/answer.h"
#include "services/gateway/generation/pooled_batch.h"

namespace larder::gateway::embeddings {

using generation::PooledBatch;
using generation::PooledInputs;

// The items of a list of inputs. Refuses too many.
std::vector<api::Field> read_items(const api::Field& list);

// With `truncate` and `cache_salt`. `source` is the field that the inputs came from.
PooledBatch::Request read_batch(const api::Call& call, PooledInputs inputs,
                                const api::Field& source);

// The document may borrow the batch.
using Word = std::function<api::Document(const PooledBatch& batch)>;

api::Start reply(const generation::Model& model, PooledBatch::Request request, Word word,
                 api::WordError word_error);

}  // namespace larder::gateway::embeddings
