#include <unistd.h>

#include "services/cli/client/chat_loop.h"
#include "services/cli/client/conversation.h"
#include "services/cli/terminal/piped_text.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"

namespace larder::cli {

void run(base::Command command, base::Arguments arguments) {
  const auto options = parse_conversation_options(std::move(command), arguments);
  if (!options) return;
  if (!options->prompt && ::isatty(STDIN_FILENO) != 0) return hold_chat(*options);

  const bool asks = options->prompt || !options->attachments.empty();
  std::string prompt =
      read_piped_text(asks && !options->names_input ? Piped::kPossible : Piped::kExpected);
  if (!asks && prompt.empty()) {
    base::fail<base::UsageError>(
        "run needs a prompt: after the model, after -p, or from a pipe{}",
        options->settings.source.model.empty() ? "" : ". A first argument is taken as the model");
  }
  // With the text first, another question about it finds it in the prefix cache.
  if (const std::string question = options->prompt.value_or(""); !question.empty()) {
    prompt += (prompt.empty() ? "" : "\n\n") + question;
  }
  defer_stop_signals();
  Conversation(*options).ask(prompt);
}

}  // namespace larder::cli
