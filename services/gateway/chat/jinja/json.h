// JSON as a template's values. Every string, keys too, takes the one origin.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "services/gateway/chat/jinja/value.h"

namespace larder::gateway::jinja {

Value from_json(const nlohmann::ordered_json& json, Origin origin);
// Python's json.loads(). The origin is the text's.
Value parse_json(const Text& text, Budget& budget);

}  // namespace larder::gateway::jinja
