// Fits a conversation to what its template can show, renders it once, and checks that no part of it
// is missing. All but the rendering takes time in proportion to the conversation.
#pragma once

#include "services/gateway/chat/abilities.h"

namespace larder::gateway::chat {

// Throws PartLeftOut, or the interpreter's errors.
RenderedPrompt adapt_and_render(const Variant& variant, const RenderInput& input,
                                std::uint64_t max_steps = jinja::kMaxSteps);

// All that a template sees.
jinja::Dict variables_of(const RenderInput& input, jinja::List messages, const jinja::Value& tools);

}  // namespace larder::gateway::chat
