// A message of one line or more. A backslash at a line's end continues it, as in llama.cpp, and
// """ opens and closes a block, as in Ollama.
#pragma once

#include <optional>
#include <string>

#include "services/cli/terminal/line_editor.h"

namespace larder::cli {

struct Message {
  std::string text;        // without the spaces around it; a block keeps its indentation
  bool is_quoted = false;  // and so no command
};

// Empty at the end of the input, which also closes an open message. Throws Stopped.
std::optional<Message> read_message(LineEditor& editor);

}  // namespace larder::cli
