// Reads a JSON schema of any draft from 4 to 2020-12 into terms.
#pragma once

#include "services/gateway/grammar/terms.h"

namespace larder::gateway::grammar {

// A key that is no keyword of JSON Schema is an annotation. Throws a SchemaError.
Literal read_schema(Terms& terms, const Json& schema);

}  // namespace larder::gateway::grammar
