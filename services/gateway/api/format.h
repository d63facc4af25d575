// The fields that give an answer a format. A shape is named after its field, and may borrow from
// the body.
#pragma once

#include "services/gateway/api/body.h"
#include "services/gateway/grammar/answer.h"

namespace larder::gateway::api {

grammar::Shape any_object(const Field& field);

// From {"type": "text" | "json_object" | "json_schema"}. `holder` is where the schema is.
std::optional<grammar::Shape> read_json_format(const Field& format, const Field& holder);

// From OpenAI's `response_format`, or one of llama.cpp's and vLLM's fields.
std::optional<grammar::Shape> read_format(const Field& body);

}  // namespace larder::gateway::api
