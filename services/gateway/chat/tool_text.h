// Tools and calls as text, for templates that do not write them. The format's markers are the
// template's own, and so become control tokens; the request's strings keep their origins.
#pragma once

#include <vector>

#include "services/gateway/chat/turns.h"

namespace larder::gateway::chat {

// As the tojson filter writes it.
jinja::Text json_text(const jinja::Value& value, std::size_t indent = 0);

// As the model writes them after `text`. Without a known format, each is a JSON object.
void append_calls(const OutputFormat& format, const std::vector<ToolCall>& calls,
                  jinja::Text& text);

// The paragraphs of a system message that offer these functions: dicts, each with a name. Throws
// PartLeftOut if no format for calls is known.
jinja::Text offer_tools(const OutputFormat& format, const std::vector<jinja::Value>& functions);

}  // namespace larder::gateway::chat
