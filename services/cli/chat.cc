#include "services/cli/client/chat_loop.h"
#include "services/cli/verbs.h"

namespace larder::cli {

void chat(base::Command command, base::Arguments arguments) {
  if (const auto options = parse_conversation_options(std::move(command), arguments)) {
    hold_chat(*options);
  }
}

}  // namespace larder::cli
