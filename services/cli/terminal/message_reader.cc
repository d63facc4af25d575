#include "services/cli/terminal/message_reader.h"

#include "shared/base/spelling.h"

namespace larder::cli {
namespace {

constexpr std::string_view kQuotes = R"(""")";
constexpr const char* kFirstPrompt = "> ";
constexpr const char* kNextPrompt = ". ";

// Pasted code may start with a docstring, whose quotes close before the text ends.
bool opens_block(std::string_view line) {
  const std::size_t second = line.find(kQuotes, kQuotes.size());
  return line.starts_with(kQuotes) &&
         (second == std::string_view::npos || second + 2 * kQuotes.size() > line.size());
}

// `text` is what followed the opening quotes.
std::string finish_block(LineEditor& editor, std::string text) {
  while (!base::trim(text).ends_with(kQuotes)) {
    text += '\n' + editor.read_line(kNextPrompt).value_or(std::string(kQuotes));
  }
  text.erase(text.rfind(kQuotes));
  text.erase(text.find_last_not_of(" \t\n") + 1);
  return text.erase(0, text.find_first_not_of('\n'));
}

}  // namespace

std::optional<Message> read_message(LineEditor& editor) {
  std::optional<std::string> text = editor.read_line(kFirstPrompt);
  if (!text) return std::nullopt;
  if (const std::string_view line = base::trim(*text); opens_block(line)) {
    return Message{finish_block(editor, std::string(line.substr(kQuotes.size()))), true};
  }
  while (text->ends_with('\\')) {
    text->back() = '\n';
    *text += editor.read_line(kNextPrompt).value_or("");
  }
  return Message{std::string(base::trim(*text))};
}

}  // namespace larder::cli
