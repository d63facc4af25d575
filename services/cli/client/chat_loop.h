// A chat on standard input: questions, /commands and Ctrl-C.
#pragma once

#include "services/cli/client/conversation.h"

namespace larder::cli {

// Returns at /exit or at the end of the input. On a terminal, neither a mistake nor Ctrl-C ends it;
// a script must not carry on past a lost turn, so elsewhere they throw.
void hold_chat(const ConversationOptions& options);

}  // namespace larder::cli
