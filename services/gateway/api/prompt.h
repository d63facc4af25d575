// A conversation as the model's prompt.
#pragma once

#include "services/gateway/api/chat.h"

namespace larder::gateway::api {

struct Prompt {
  chat::RenderedPrompt text;
  chat::Opening opening = chat::Opening::kTurn;
};

// It changes the messages as it goes. Throws a RequestError, or NotInspected.
Prompt render(const generation::Model& model, Chat& chat);

}  // namespace larder::gateway::api
